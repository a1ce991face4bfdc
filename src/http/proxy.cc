#include "http/proxy.h"

#include <poll.h>
#include <sys/socket.h>

#include "http/answer_head.h"

namespace dsec::http {
namespace {

// Many tunnels are idle, so a buffer grows only when it fills.
void grow_if_filled(std::string& buffer, size_t count) {
  if (count == buffer.size()) {
    buffer.resize(std::min<size_t>(count * 8, 128 * kKiB));
  }
}

class ByteTunnel {
 public:
  ByteTunnel(Fd caller, Upstream& service) : caller_(std::move(caller)), service_(service) {}

  // Each side may have sent some bytes behind its head.
  Task<Result<>> run(std::string from_caller, std::string from_service) {
    // A caller that has only ended its own direction is not gone.
    const std::function<bool()> gone = [this] {
      pollfd socket{.fd = caller_.fd()};
      return poll(&socket, 1, 0) > 0 && (socket.revents & POLLERR) != 0;
    };
    const std::function<void()> on_cut = [this] { cut_caller(); };
    co_return co_await service_.watch_over(carry(from_caller, from_service), gone, on_cut);
  }

 private:
  void cut_caller() {
    shutdown(caller_.fd(), SHUT_RDWR);
    caller_.cancel();
  }

  Task<Result<>> carry(std::string_view from_caller, std::string_view from_service) {
    spawn(carry_in(from_caller));
    const auto carried = co_await carry_out(from_service);
    if (!carried) {
      service_.cut(carried.error());
      cut_caller();
    }
    co_await carried_in_.wait();
    // If the service has gone, a caller that sends more must find out.
    cut_caller();
    co_return carried;
  }

  // A service that takes no more may still have something to say.
  Task<> carry_in(std::string_view bytes) {
    std::string buffer(2 * kKiB, '\0');
    for (Result<> written; written;) {
      if (!bytes.empty()) {
        written = co_await service_.write(bytes);
        grow_if_filled(buffer, std::exchange(bytes, {}).size());
        continue;
      }
      const auto count = co_await caller_.read_some(buffer, kNever);
      if (!count) {
        service_.cut(count.error());
      }
      if (count.value_or(0) == 0) {
        break;
      }
      bytes = {buffer.data(), *count};
    }
    service_.end_writing();
    carried_in_.set();
  }

  Task<Result<>> carry_out(std::string_view first) {
    DSEC_CO_CHECK(co_await caller_.write(first, {}, service_.idle_limit()));
    std::string buffer(2 * kKiB, '\0');
    while (true) {
      DSEC_CO_TRY(count, co_await service_.read_some(buffer));
      if (count == 0) {
        shutdown(caller_.fd(), SHUT_WR);
        co_return ok();
      }
      const std::string_view bytes(buffer.data(), count);
      DSEC_CO_CHECK(co_await caller_.write(bytes, {}, service_.idle_limit()));
      grow_if_filled(buffer, count);
    }
  }

  Stream caller_;
  Upstream& service_;
  Event carried_in_;
};

template <class Value>
Result<Value> blamed_on_service(Result<Value> result) {
  if (!result) {
    return service_failure(cat("gave no sound answer: ", result.error().message));
  }
  return result;
}

class ProxiedRequest {
 public:
  ProxiedRequest(Exchange& exchange, const ProxyRoute& route, Upstream& service)
      : exchange_(exchange), request_(exchange.request()), route_(route), service_(service) {}

  Task<Result<>> run() {
    const std::function<bool()> gone = [this] { return exchange_.client_gone(); };
    const std::function<void()> on_cut = [this] { exchange_.stop_reading(); };
    DSEC_CO_CHECK(co_await service_.watch_over(pass(), gone, on_cut));
    if (answer_.status != 101) {
      co_return ok();
    }
    DSEC_CO_TRY(socket, co_await exchange_.switch_protocols("websocket", answer_.headers));
    ByteTunnel tunnel(std::move(socket), service_);
    co_return co_await tunnel.run(std::string(), parser_.take_input());
  }

 private:
  Task<Result<>> pass() {
    DSEC_CO_TRY(head, head_for_service(request_, route_));
    DSEC_CO_CHECK(co_await service_.write(head));
    if (!has_chunked_body(request_) && request_.content_length.value_or(0) == 0) {
      co_return co_await pass_answer();
    }
    spawn(pass_body());
    const auto answered = co_await pass_answer();
    if (!body_ended_.is_set()) {
      service_.cut(service_failure("has answered").value());
      exchange_.stop_reading();
      co_await body_ended_.wait();
    }
    co_return answered;
  }

  // A service that takes no more of it may still answer.
  Task<> pass_body() {
    const bool chunked = has_chunked_body(request_);
    std::string chunk;
    while (true) {
      const auto piece = co_await exchange_.read_some();
      if (!piece) {
        service_.cut(piece.error());
        break;
      }
      std::string_view bytes = *piece;
      if (chunked && !bytes.empty()) {
        frame_chunk(chunk, bytes);
        bytes = chunk;
      } else if (chunked) {
        bytes = kLastChunk;
      }
      const auto written = co_await service_.write(bytes);
      if (!written || piece->empty()) {
        break;
      }
    }
    body_ended_.set();
  }

  Task<Result<>> receive() {
    DSEC_CO_TRY(count, co_await service_.read_some(parser_.space()));
    parser_.received(count);
    co_return count == 0 ? blamed_on_service(parser_.end_of_input()) : ok();
  }

  Task<Result<>> read_head() {
    constexpr int kMostInterim = 8;
    for (int interim = 0; interim <= kMostInterim;) {
      DSEC_CO_TRY(complete, blamed_on_service(parser_.parse_head()));
      const unsigned status = parser_.head().status;
      if (!complete) {
        DSEC_CO_CHECK(co_await receive());
      } else if (status / 100 == 1 && status != 101) {
        parser_.next_message();
        ++interim;
      } else {
        co_return ok();
      }
    }
    co_return service_failure("sends only interim answers");
  }

  Task<Result<>> pass_answer() {
    DSEC_CO_CHECK(co_await read_head());
    const MessageHead& given = parser_.head();
    DSEC_CO_TRY(head, blamed_on_service(head_for_caller(given, route_)));
    answer_ = std::move(head);
    if (given.status == 101) {
      const bool agreed = asks_for_websocket(request_) &&
                          equal_ignoring_case(find_header(given.headers, "Upgrade"), "websocket");
      co_return agreed ? ok() : service_failure("switched to a protocol that was not asked for");
    }
    answer_.length = given.content_length;
    DSEC_CO_CHECK(co_await exchange_.begin(answer_));
    while (request_.method != "HEAD" && may_have_body(given.status) && !parser_.done()) {
      DSEC_CO_TRY(piece, blamed_on_service(parser_.parse_body()));
      if (!piece.empty()) {
        DSEC_CO_CHECK(co_await exchange_.write(piece));
      } else if (!parser_.done()) {
        DSEC_CO_CHECK(co_await receive());
      }
    }
    co_return co_await exchange_.finish();
  }

  Exchange& exchange_;
  const MessageHead& request_;
  const ProxyRoute& route_;
  Upstream& service_;
  Parser parser_{Parser::Kind::responses};
  Head answer_;
  Event body_ended_;
};

}  // namespace

Task<Result<>> proxy_request(Exchange& exchange, const ProxyRoute& route, Upstream& service) {
  ProxiedRequest request(exchange, route, service);
  co_return co_await request.run();
}

Task<Result<>> proxy_bytes(Exchange& exchange, std::string_view protocol, Upstream& service) {
  const Fields no_headers;
  DSEC_CO_TRY(socket, co_await exchange.switch_protocols(protocol, no_headers));
  co_return co_await tunnel_bytes(std::move(socket), service, exchange.take_input(), std::string());
}

Task<Result<>> tunnel_bytes(Fd caller, Upstream& service, std::string from_caller,
                            std::string from_service) {
  ByteTunnel tunnel(std::move(caller), service);
  co_return co_await tunnel.run(std::move(from_caller), std::move(from_service));
}

}  // namespace dsec::http
