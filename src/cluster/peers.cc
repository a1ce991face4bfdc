#include "cluster/peers.h"

#include "base/crypto.h"
#include "http/in_memory.h"
#include "http/relay.h"

namespace dsec::cluster {
namespace {

constexpr Duration kConnectPatience = 3s;
constexpr Duration kProbePatience = 2s;
// Over all peers, so that a large cluster does not use up the descriptors.
constexpr size_t kMostIdleLinks = 1024;

}  // namespace

void Peers::Contact::note_answer() {
  heard_at = Clock::now();
  failing_since = kNever;
  hangs = false;
}

std::string Peers::proof_by(NodeId id, std::string_view challenge) const {
  return hmac_hex(secret_, cat("answer ", kProtocol, ' ', id, ' ', challenge));
}

std::string Peers::token_for(NodeId from, NodeId to) const {
  return hmac_hex(secret_, cat("request ", kProtocol, ' ', from, ' ', to));
}

void Peers::sign(http::Message& message, NodeId to, Errand errand) const {
  errand.from = membership_.self();
  std::erase_if(message.headers, [](const auto& header) {
    return http::equal_ignoring_case(header.first, kPeerHeader);
  });
  message.headers.emplace_back(
      kPeerHeader, cat(token_for(errand.from, to), ' ', to_base64(wire::encode_fields(errand))));
}

Result<Errand> Peers::authenticate(std::string_view header) const {
  const auto parts = split(header, ' ');
  const auto bytes = parts.size() == 2 ? from_base64(parts[1]) : std::nullopt;
  Errand errand;
  if (!bytes || !wire::decode_fields(*bytes, errand) ||
      !same_secret(parts[0], token_for(errand.from, membership_.self()))) {
    return fail(Code::unauthenticated, "the header ", kPeerHeader,
                " is for the nodes of this cluster, with its secret and protocol");
  }
  return errand;
}

Failure Peers::unavailable(NodeId id, Error error) {
  if (error.code == Code::node_unavailable) {
    const Member* member = membership_.roster()->find(id);
    error.message = cat("node ", member != nullptr ? member->name : "", " does not answer (",
                        error.message, "); try again");
    contacts_[id].idle.clear();
  }
  return Failure(std::move(error));
}

Task<Result<std::unique_ptr<http::Link>>> Peers::connect(NodeId id, bool even_if_hanging) {
  const Member* member = membership_.roster()->find(id);
  Contact& contact = contacts_[id];
  if (member == nullptr) {
    co_return fail(Code::node_unavailable, "it has been removed");
  }
  if (std::exchange(contact.url, member->profile.url) != member->profile.url) {
    contact.idle.clear();
  }
  // Or every list would wait for it.
  if (contact.hangs && !even_if_hanging) {
    start_probe(id);
    const auto probing = contact.probing;
    if (probing) {
      co_await probing->wait(after(100ms));
    }
    if (contact.hangs) {
      co_return fail(Code::node_unavailable, "it is silent");
    }
  }
  while (!contact.idle.empty()) {
    std::unique_ptr<http::Link> link = std::move(contact.idle.back());
    contact.idle.pop_back();
    if (link->is_reusable()) {
      co_return std::move(link);
    }
  }
  DSEC_CO_TRY(link, co_await greet(id, contact.url,
                                   after(even_if_hanging ? kProbePatience : kConnectPatience)));
  contact.note_answer();
  co_return std::move(link);
}

Task<Result<std::unique_ptr<http::Link>>> Peers::greet(NodeId id, std::string url,
                                                       Deadline deadline) {
  DSEC_CO_TRY(origin, http::parse_origin(url));
  const http::Patience patience{deadline};
  DSEC_CO_TRY(link, co_await http::Link::open(origin, tls_.get(), patience.deadline));
  const http::Message hello{"POST", "/peer/hello", {}, random_hex(16)};
  const auto reply = co_await link->exchange(hello, patience);
  if (!reply || !same_secret(reply->body, proof_by(id, hello.body))) {
    co_return fail(
        Code::node_unavailable,
        reply ? "what listens at its URL is not that node, with the cluster's secret and protocol"
              : reply.error().message);
  }
  co_return std::move(link);
}

void Peers::keep(NodeId id, std::unique_ptr<http::Link> link) {
  Contact& contact = contacts_[id];
  contact.note_answer();
  if (contact.idle.size() <= kMostIdleLinks / contacts_.size() && link->is_reusable()) {
    contact.idle.push_back(std::move(link));
  }
}

Result<> Peers::still_there(NodeId id) {
  const Contact& contact = contacts_[id];
  if (membership_.roster()->is_lost(id) || contact.failing_since < Clock::now() - patience_) {
    return Failure(Error{Code::node_unavailable, "it has fallen silent", Executed::unknown});
  }
  if (contact.heard_at < Clock::now() - 1s) {
    start_probe(id);
  }
  return {};
}

Task<Result<http::Reply>> Peers::exchange(NodeId id, const http::Message& message,
                                          const http::Patience& patience, bool is_probe) {
  if (id == membership_.self()) {
    const Abandoned gone = [&] { return patience.check && !patience.check(); };
    co_return co_await http::answer_in_memory(handlers_, message, gone);
  }
  auto link = co_await connect(id, is_probe);
  if (!link) {
    co_return unavailable(id, link.error());
  }
  auto reply = co_await (*link)->exchange(message, patience);
  if (!reply) {
    co_return unavailable(id, reply.error());
  }
  keep(id, std::move(*link));
  co_return reply;
}

Task<Result<http::Reply>> Peers::call(NodeId id, http::Message message, const Errand& errand,
                                      const Abandoned& abandoned) {
  sign(message, id, errand);
  http::Patience patience;
  patience.check = [&]() -> Result<> {
    if (abandoned()) {
      return Failure(Error{Code::request_timeout, "the client has gone", Executed::unknown});
    }
    return id == membership_.self() ? ok() : still_there(id);
  };
  co_return co_await exchange(id, message, patience, false);
}

Task<Result<>> Peers::relay(NodeId id, http::Exchange& exchange) {
  auto link = co_await connect(id);
  if (!link) {
    co_return unavailable(id, link.error());
  }
  http::Message message = http::message_of(exchange);
  sign(message, id, Errand());
  const std::function<Result<>()> check = [&] { return still_there(id); };
  if (const auto relayed = co_await http::relay(exchange, std::move(message), **link, check);
      !relayed) {
    co_return unavailable(id, relayed.error());
  }
  keep(id, std::move(*link));
  co_return ok();
}

Task<Result<>> Peers::stream(NodeId id, http::Message message, const PieceSink& sink) {
  sign(message, id, Errand());
  http::Patience patience;
  patience.check = [&] { return still_there(id); };
  const auto pour = [&]() -> Task<Result<>> {
    DSEC_CO_TRY(link, co_await connect(id));
    DSEC_CO_CHECK(co_await link->begin(message, message.body.size(), patience));
    DSEC_CO_CHECK(co_await link->read_head(patience));
    if (link->head().status >= 300) {
      DSEC_CO_TRY(body, co_await link->read_all(patience));
      co_return Failure(error_in({link->head().status, {}, body}));
    }
    for (bool more = true; more;) {
      DSEC_CO_TRY(piece, co_await link->read_some(patience));
      DSEC_CO_CHECK(co_await sink(piece));
      more = !piece.empty();
    }
    keep(id, std::move(link));
    co_return ok();
  };
  const auto poured = co_await pour();
  co_return poured ? ok() : unavailable(id, poured.error());
}

Task<Result<std::string>> Peers::ask_bytes(NodeId id, std::string_view route, std::string request,
                                           Duration patience) {
  http::Message message{"POST", cat("/peer/", route), {}, std::move(request)};
  sign(message, id, Errand());
  const bool is_probe = route == "load";
  http::Patience wait{after(patience)};
  if (!is_probe && id != membership_.self()) {
    wait.check = [&] { return still_there(id); };
  }
  auto reply = co_await exchange(id, message, wait, is_probe);
  if (reply && reply->status == 200) {
    co_return std::move(reply->body);
  }
  // None of these does anything that a caller could see twice.
  co_return fail(Code::node_unavailable, reply ? error_in(*reply).message : reply.error().message);
}

void Peers::start_probe(NodeId id) {
  if (Contact& contact = contacts_[id]; !contact.probing) {
    contact.probing = std::make_shared<Event>();
    spawn(run_probe(id));
  }
}

Task<> Peers::run_probe(NodeId id) {
  const Deadline began = Clock::now();
  const auto load = co_await ask<NodeLoad>(id, "load", std::string(), kProbePatience);
  Contact& contact = contacts_[id];
  contact.load.reset();
  if (load) {
    contact.load = *load;
    reports_(id, *load);
  } else {
    contact.failing_since = std::min(contact.failing_since, began);
    contact.hangs = Clock::now() >= began + kProbePatience && contact.heard_at < began;
  }
  std::exchange(contact.probing, nullptr)->set();
}

Task<std::optional<NodeLoad>> Peers::probe(NodeId id) {
  start_probe(id);
  const Contact& contact = contacts_[id];
  if (const auto probing = contact.probing) {
    co_await probing->wait();
  }
  co_return contact.load;
}

}  // namespace dsec::cluster
