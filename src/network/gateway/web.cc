#include "network/gateway/web.h"

#include "base/scope_exit.h"
#include "network/formats/web_heads.h"
#include "network/gateway/relay.h"

namespace dsec::network {
namespace {

constexpr size_t kLargestRecordedRequest = 4 * kMiB;
constexpr size_t kMostBuffered = 16 * kMiB;  // By all of a sandbox's connections.
constexpr Duration kIdlePatience = 1h;

struct WebConnection {
  Services& services;
  Flow& flow;
  Channel& client;
  bool secure;
  Upstream upstream;
};

Result<> check_request(Flow& flow, const http::MessageHead& head) {
  if (!head.target.starts_with('/') || head.method == "CONNECT") {
    return fail(Code::invalid_request, "this is no proxy; ask for a path");
  }
  const std::string_view host = http::find_header(head.headers, "Host");
  const auto named = host.empty() ? flow.target : parse_authority(host, flow.target.port);
  if (!named) {
    return fail(Code::invalid_request, "the Host header names no host");
  }
  flow.asked = Target{named->name, named->address, flow.target.port};
  if (!flow.may_ask_for(*flow.asked)) {
    return fail(Code::forbidden, "it was asked for ", named->host(), ", which no rule allows");
  }
  return {};
}

// The operator's password may be good for more than a sandbox should do.
bool only_reads(std::string_view method, std::string_view path) {
  return method == "GET" || method == "HEAD" ||
         (method == "POST" && (path.ends_with("/git-upload-pack/") ||
                               path.find("/-/npm/v1/security/") != std::string_view::npos));
}

Result<> take_route(const Permissions::Route& route, Outgoing& request) {
  request.server = route.url.target;
  request.secure = route.url.secure;
  request.is_mirror = true;
  request.path.insert(0, route.url.path);
  request.host = route.keeps_host ? request.host : route.url.authority();
  const auto path = plain_path(request.path);
  const auto closes = [&](const std::string& closed) { return path->starts_with(closed); };
  if (!path || std::ranges::any_of(route.closed_paths, closes)) {
    return fail(Code::forbidden, "no rule allows ", quote(request.path), " of its mirror");
  }
  if (!route.url.authorization.empty() && only_reads(request.method, *path)) {
    request.credentials.emplace_back("Authorization", route.url.authorization);
  }
  return {};
}

// Where the gateway stands in for the server, the connection says which that is, and not a header.
Result<Outgoing> plan_request(const WebConnection& connection, const http::MessageHead& head) {
  const Target& target = connection.flow.target;
  const Permissions& permissions = *connection.flow.link->permissions;
  Outgoing request{.server = target,
                   .secure = connection.secure,
                   .method = head.method,
                   .path = head.target,
                   .host = std::string(http::find_header(head.headers, "Host")),
                   .headers = end_to_end_headers(head.headers),
                   .length = head.content_length,
                   .chunked = is_chunked(head),
                   .upgrade = wants_upgrade(head)};
  if (request.host.empty() || permissions.intercepts(target)) {
    request.host = Url{connection.secure, target}.authority();
  }
  if (const Permissions::Route* route = permissions.route_for(target)) {
    DSEC_CHECK(take_route(*route, request));
  }
  for (const Secret& secret : permissions.secrets_for(request.server, request.secure)) {
    request.credentials.emplace_back(secret.header, secret.value);
  }
  for (const auto& [name, value] : request.credentials) {
    request.mask.add(value);
  }
  if (!request.credentials.empty()) {
    if (request.method == "TRACE" || request.upgrade) {
      return fail(Code::invalid_request, "a host that gets a secret takes no TRACE or WebSocket");
    }
    set_header(request.headers, "Accept-Encoding", "identity");
    // A stored copy of the secret could be read in pieces.
    std::erase_if(request.headers, [](const auto& header) {
      return http::equal_ignoring_case(header.first, "Range");
    });
  }
  return request;
}

Task<Result<>> forward(WebConnection& connection, Incoming& incoming, Outgoing& request,
                       Reply& reply) {
  Upstream& upstream = connection.upstream;
  DSEC_CO_CHECK(co_await upstream.send_head(request));
  if (!request.is_mirror) {
    connection.flow.target = request.server;
  }
  if (!connection.flow.is_allowed()) {
    co_return fail(Code::not_found, "the rules have changed");
  }
  for (bool more = true; more;) {
    DSEC_CO_TRY(piece, co_await incoming.read_body());
    more = !piece.empty();
    // The server may have answered without waiting for the rest.
    if (const auto sent = co_await upstream.send_body(request, piece); !sent) {
      reply.close_after();
      break;
    }
  }
  incoming.give_back_rest();
  DSEC_CO_TRY(head, co_await upstream.read_head(request));
  DSEC_CO_CHECK(co_await reply.begin(head.status, head.headers, head.content_length));
  if (head.status == 101) {
    reply.close_after();
    co_return co_await relay(connection.client, upstream.channel());
  }
  for (bool more = true; more;) {
    DSEC_CO_TRY(piece, co_await upstream.read_body(request));
    more = !piece.empty();
    DSEC_CO_CHECK(co_await reply.add(piece));
  }
  co_return ok();
}

Task<Result<>> use_recording(WebConnection& connection, Incoming& incoming, Outgoing& outgoing,
                             Reply& reply) {
  const LinkPtr link = connection.flow.link;
  const Grant& grant = link->permissions->grant;
  const Url url{connection.secure, connection.flow.target, incoming.head().target};
  RecordedRequest request{grant.recording, url.text(), outgoing, "", grant.replay_only};
  if (outgoing.upgrade) {
    co_return fail(Code::invalid_request, "a WebSocket cannot be recorded");
  }
  for (const Secret& secret : link->permissions->secrets_for(url.target, url.secure)) {
    request.secret_headers += secret.header + ' ';
  }
  size_t buffered = 0;
  const ScopeExit release([&] { link->buffered_bytes -= buffered; });
  for (bool more = true; more;) {
    DSEC_CO_TRY(piece, co_await incoming.read_body());
    more = !piece.empty();
    request.body += piece;
    buffered += piece.size();
    link->buffered_bytes += piece.size();
    if (buffered > kLargestRecordedRequest || (more && link->buffered_bytes > kMostBuffered)) {
      co_return fail(Code::too_large, "a recorded request may have a body of ",
                     kLargestRecordedRequest / kMiB, " MiB, and all at once ",
                     kMostBuffered / kMiB);
    }
  }
  incoming.give_back_rest();
  if (std::exchange(request.outgoing.chunked, false)) {
    request.outgoing.length = request.body.size();
  }
  co_return co_await connection.services.recorder.answer(link, std::move(request), reply);
}

Task<Result<>> serve_request(WebConnection& connection, Incoming& incoming, Reply& reply) {
  const http::MessageHead& head = incoming.head();
  DSEC_CO_CHECK(check_request(connection.flow, head));
  DSEC_CO_TRY(request, plan_request(connection, head));
  if (http::equal_ignoring_case(http::find_header(head.headers, "Expect"), "100-continue")) {
    DSEC_CO_CHECK(co_await connection.client.write("HTTP/1.1 100 Continue\r\n\r\n"));
  }
  const bool is_recorded = connection.flow.link->permissions->records(connection.flow.target);
  co_return co_await (is_recorded ? use_recording : forward)(connection, incoming, request, reply);
}

unsigned status_for(const Error& error) {
  constexpr unsigned kBadGateway = 502;
  const bool is_own = error.code == Code::forbidden || error.code == Code::invalid_request ||
                      error.code == Code::too_large;
  return is_own ? traits(error.code).http_status : kBadGateway;
}

}  // namespace

Task<Result<>> serve_web(Services& services, FlowPtr flow, Channel& client, bool secure,
                         ChannelPtr server) {
  WebConnection connection{services, *flow, client, secure,
                           Upstream(services.dialer, services.authority, flow->link, flow->tether)};
  connection.upstream.adopt(std::move(server));
  for (bool keep_alive = true; keep_alive;) {
    Incoming incoming(client, http::Parser::Kind::requests);
    if (const auto read = co_await incoming.read_head(after(kIdlePatience)); !read) {
      break;
    }
    Reply reply(client, incoming.head());
    const auto served = co_await serve_request(connection, incoming, reply);
    if (!served) {
      note_failure(*flow->link, flow->target, served.error());
      if (reply.has_begun()) {
        co_return served;
      }
      const std::string why = cat(flow->target.text(), ": ", served.error().message);
      DSEC_CO_CHECK(co_await reply.refuse(status_for(served.error()), why));
    }
    keep_alive = reply.keeps_alive();
  }
  co_await client.finish();
  // A close with unread input is a reset, which would overtake the answer.
  std::string unwanted(16 * kKiB, '\0');
  for (const Deadline latest = after(2s); Clock::now() < latest;) {
    if (const auto count = co_await client.read(unwanted, latest); count.value_or(0) == 0) {
      break;
    }
  }
  co_return ok();
}

}  // namespace dsec::network
