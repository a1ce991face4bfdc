#include "network/gateway/connection.h"

#include "network/formats/opening.h"
#include "network/gateway/relay.h"
#include "network/gateway/web.h"

namespace dsec::network {
namespace {

bool is_web_port(uint16_t port) { return port == kHttpPort || port == kHttpsPort; }

// Leaves the bytes for the next reader. It is incomplete if the client ends, or is silent until the
// deadline. A protocol that only starts like HTTP must not wait for good, so there is a limit for
// that too, unless the port is the web's own.
Task<Result<Opening>> peek_at_opening(Channel& client, uint16_t port, Deadline deadline) {
  std::string bytes;
  Opening opening;
  while (opening.kind == Opening::Kind::incomplete) {
    static std::array<char, 4 * kKiB> piece;
    const auto count = co_await client.read(piece, deadline);
    if (!count && count.error().os_error != ETIMEDOUT) {
      co_return Failure(count.error());
    }
    if (count.value_or(0) == 0) {
      break;
    }
    bytes.append(piece.data(), *count);
    opening = Opening::parse(bytes);
    deadline = is_web_port(port) || bytes.starts_with('\x16') ? kNever : after(1s);
  }
  client.unread(bytes);
  co_return opening;
}

Result<> check_opening(Flow& flow, const Opening& opening) {
  const Rules& rules = flow.link->permissions->rules;
  flow.asked = Target::of(opening.host, flow.target.port);
  if (rules.ignores_names(flow.target.port)) {
    return {};
  }
  if (opening.malformed || (!flow.asked && !opening.host.empty())) {
    return fail(Code::forbidden, "the name that it was asked for cannot be read");
  }
  if (flow.asked && !flow.may_ask_for(*flow.asked)) {
    return fail(Code::forbidden, "it was asked for ", flow.asked->host(), ", which no rule allows");
  }
  // A web server takes much that is not quite HTTP, and would find a name in it.
  if (opening.kind == Opening::Kind::other && is_web_port(flow.target.port) &&
      rules.rests_on_name(flow.target)) {
    return fail(Code::forbidden, "only HTTP and TLS go to this port of a name");
  }
  return {};
}

Task<Result<>> pass_through(Flow& flow, Channel& client, Channel& server) {
  const auto check = [&]() -> Task<Result<>> {
    DSEC_CO_TRY(opening, co_await peek_at_opening(client, flow.target.port, kNever));
    co_return check_opening(flow, opening);
  };
  co_return co_await relay(client, server, check);
}

Task<Result<>> read_requests(Services& services, FlowPtr flow, Channel& client, ChannelPtr server) {
  const auto permissions = flow->link->permissions;
  // On another port the server may be the one to speak first.
  const Duration patience = is_web_port(flow->target.port) ? 120s : 2s;
  DSEC_CO_TRY(opening, co_await peek_at_opening(client, flow->target.port, after(patience)));
  if (opening.kind == Opening::Kind::http) {
    co_return co_await serve_web(services, flow, client, false, std::move(server));
  }
  DSEC_CO_CHECK(check_opening(*flow, opening));
  if (opening.kind == Opening::Kind::tls && permissions->intercepts(flow->target)) {
    DSEC_CO_TRY(tls, services.authority.pose_as(flow->target));
    DSEC_CO_CHECK(co_await client.start_tls(std::move(tls)));
    co_return co_await serve_web(services, flow, client, true, nullptr);
  }
  if (opening.kind == Opening::Kind::incomplete && is_web_port(flow->target.port)) {
    co_return ok();
  }
  if (permissions->records(flow->target) && permissions->grant.replay_only) {
    co_return fail(Code::forbidden, "only HTTP and HTTPS are replayed");
  }
  if (!server) {
    DSEC_CO_TRY(dialed,
                co_await services.dialer.dial(flow->link.get(), flow->target, false, flow->tether));
    server = std::move(dialed);
  }
  co_return co_await pass_through(*flow, client, *server);
}

// The sandbox's connect() waits for the gateway's own, and so fails as that does.
Task<Result<>> connect_and_serve(Services& services, FlowPtr flow, std::string syn) {
  const auto permissions = flow->link->permissions;
  Target& target = flow->target;
  const bool is_http = target.port == kHttpPort;
  // Proxies take plain HTTP as requests, and seldom as a tunnel.
  const bool stands_in = permissions->intercepts(target) ||
                         (is_http && services.dialer.proxy_for(target, true) != nullptr);
  ChannelPtr server;
  if (!stands_in) {
    DSEC_CO_TRY(dialed,
                co_await services.dialer.dial(flow->link.get(), target, is_http, flow->tether));
    server = std::move(dialed);
  }
  DSEC_CO_TRY(socket, co_await services.terminus.admit(flow, std::move(syn)));
  Channel client(std::move(socket), flow->tether);
  const bool reads = stands_in || (is_http && !permissions->rules.ignores_names(target.port));
  auto serving = reads ? read_requests(services, flow, client, std::move(server))
                       : pass_through(*flow, client, *server);
  auto served = co_await std::move(serving);
  if (!served) {
    services.terminus.cut(flow);  // Before the socket's close says that all went well.
  }
  co_return served;
}

}  // namespace

Task<> serve_connection(Services& services, FlowPtr flow, std::string syn) {
  ++flow->link->open_connections;
  const auto served = co_await connect_and_serve(services, flow, syn);
  --flow->link->open_connections;
  flow->is_served = false;
  if (served) {
    co_return;
  }
  const Error& error = served.error();
  note_failure(*flow->link, flow->target, error);
  const bool is_out_of_reach = error.os_error == ETIMEDOUT || error.os_error == EHOSTUNREACH ||
                               error.os_error == ENETUNREACH;
  if (const auto first = Packet::parse(syn); first && is_out_of_reach && !flow->is_forgotten) {
    flow->link->send(make_unreachable(*first));
    services.terminus.forget(flow);
  } else {
    services.terminus.cut(flow);
  }
}

}  // namespace dsec::network
