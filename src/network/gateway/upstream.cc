#include "network/gateway/upstream.h"

#include <algorithm>

#include "network/formats/web_heads.h"

namespace dsec::network {
namespace {

bool is_compressed(const http::Fields& headers) {
  return std::ranges::any_of(headers, [](const auto& header) {
    return http::equal_ignoring_case(header.first, "Content-Encoding") &&
           !http::equal_ignoring_case(header.second, "identity");
  });
}

}  // namespace

Task<Result<>> Upstream::connect(Outgoing& request) {
  channel_.reset();
  const Link* link = request.is_mirror ? nullptr : link_.get();
  DSEC_CO_TRY(channel, co_await dialer_.dial(link, request.server, !request.secure, tether_));
  if (request.secure) {
    DSEC_CO_TRY(tls, authority_.call_on(request.server));
    DSEC_CO_CHECK(co_await channel->start_tls(std::move(tls)));
  }
  channel_ = std::move(channel);
  co_return ok();
}

Task<Result<>> Upstream::send_head(Outgoing& request) {
  answer_.reset();
  if (std::exchange(is_spent_, true) || !channel_ || !channel_->is_quiet()) {
    auto connected = co_await connect(request);
    // The sandbox may have cut it itself.
    if (!connected && request.is_mirror && !tether_->is_cut) {
      co_return fail(Code::network_unavailable, "its mirror at ", request.server.text(),
                     " was not reached: ", connected.error().message);
    }
    DSEC_CO_CHECK(connected);
  }
  http::Fields headers = request.headers;
  headers.emplace(headers.begin(), "Host", request.host);
  for (const auto& [name, value] : request.credentials) {
    set_header(headers, name, value);
  }
  if (request.chunked) {
    headers.emplace_back("Transfer-Encoding", "chunked");
  } else if (request.length) {
    headers.emplace_back("Content-Length", cat(*request.length));
  }
  if (request.upgrade) {
    headers.insert(headers.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
  }
  std::string path = request.path;
  if (const Url* proxy = request.secure ? nullptr : dialer_.proxy_for(request.server, true)) {
    path.insert(0, Url{.target = request.server}.text());
    if (!proxy->authorization.empty()) {
      headers.emplace_back("Proxy-Authorization", proxy->authorization);
      request.mask.add(proxy->authorization);
    }
  }
  DSEC_CO_TRY(head, format_head(cat(request.method, ' ', path, " HTTP/1.1"), headers));
  co_return co_await channel_->write(head);
}

Task<Result<>> Upstream::send_body(const Outgoing& request, std::string_view piece) {
  std::string chunk(http::kLastChunk);
  if (request.chunked && !piece.empty()) {
    http::frame_chunk(chunk, piece);
  }
  co_return co_await channel_->write(request.chunked ? chunk : piece);
}

Task<Result<http::MessageHead>> Upstream::read_head(const Outgoing& request) {
  const Deadline deadline = after(request.patience);
  while (true) {
    answer_.emplace(*channel_, http::Parser::Kind::responses);
    DSEC_CO_CHECK(co_await answer_->read_head(deadline));
    const unsigned status = answer_->head().status;
    if (status < 200) {
      answer_->give_back_rest();
    }
    if (status >= 200 || (status == 101 && request.upgrade)) {
      break;
    }
  }
  http::MessageHead head = answer_->head();
  has_body_ = request.method != "HEAD" && head.status != 101;
  if (!request.credentials.empty() && !request.mask.empty() && is_compressed(head.headers)) {
    co_return fail(Code::not_found, "it compressed its answer, which could then hide a secret");
  }
  if (head.status == 407 && !request.secure && dialer_.proxy_for(request.server, true) != nullptr) {
    // The server behind the proxy could have said so too, so the platform takes no blame.
    co_return fail(Code::not_found, "the node's proxy answered 407");
  }
  head.headers = end_to_end_headers(head.headers);
  for (auto& [name, value] : head.headers) {
    request.mask.apply(name);
    request.mask.apply(value);
  }
  co_return head;
}

Task<Result<std::string_view>> Upstream::read_body(Outgoing& request) {
  while (has_body_) {
    DSEC_CO_TRY(piece, co_await answer_->read_body(request.patience));
    has_body_ = !piece.empty();
    if (!request.mask.empty()) {
      masked_ = request.mask.pass(piece);
      piece = masked_;
    }
    if (!piece.empty()) {
      co_return piece;
    }
  }
  answer_->give_back_rest();
  is_spent_ = !answer_->head().keep_alive;
  co_return std::string_view();
}

}  // namespace dsec::network
