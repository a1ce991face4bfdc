#include "http/proxy_heads.h"

#include <algorithm>
#include <cctype>

namespace dsec::http {
namespace {

// These describe one connection, or a body's framing, which the proxy sets itself.
constexpr std::string_view kOfOneHop[] = {
    "connection", "keep-alive",        "te",   "trailer",        "upgrade",
    "expect",     "transfer-encoding", "host", "content-length", "http2-settings"};

// These speak for the whole origin, lead the client away, or command a proxy in front.
constexpr std::string_view kOfTheOrigin[] = {"alt-svc",
                                             "clear-site-data",
                                             "strict-transport-security",
                                             "public-key-pins",
                                             "expect-ct",
                                             "nel",
                                             "report-to",
                                             "reporting-endpoints",
                                             "refresh",
                                             "set-cookie2",
                                             "x-sendfile",
                                             "x-lighttpd-send-file",
                                             "service-worker-allowed",
                                             "x-content-type-options"};

bool lists_token(std::string_view list, std::string_view token) {
  return std::ranges::any_of(split(list, ','), [&](std::string_view item) {
    return equal_ignoring_case(trim(item), token);
  });
}

bool is_passed_on(const std::string& lower_name, std::string_view connection) {
  return std::ranges::count(kOfOneHop, lower_name) == 0 && !lower_name.starts_with("proxy-") &&
         !lower_name.starts_with("dsec-") && !lists_token(connection, lower_name);
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

// Takes `start` off a URL or a path, if a whole part of it ends there.
bool remove_start(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start) ||
      (text.size() > start.size() && text.find_first_of("/?#", start.size()) != start.size())) {
    return false;
  }
  text.remove_prefix(start.size());
  return true;
}

bool remove_own_origin(std::string_view& url, uint16_t port) {
  for (const char* host : {"localhost", "127.0.0.1", "[::1]", "0.0.0.0"}) {
    if (remove_start(url, cat("http://", host, ':', port)) ||
        (port == 80 && remove_start(url, cat("http://", host)))) {
      return true;
    }
  }
  return false;
}

std::string without_dot_segments(std::string_view path) {
  std::string result;
  const auto segments = split(path.substr(1), '/');
  for (const std::string_view& segment : segments) {
    if (segment == "..") {
      result.resize(result.empty() ? 0 : result.rfind('/'));
    }
    if (segment != "." && segment != "..") {
      result.append("/").append(segment);
    } else if (&segment == &segments.back()) {
      result += '/';
    }
  }
  return result;
}

// As some clients and proxies would read it.
bool hides_a_way_up(std::string_view path) {
  std::string plain = replaced(lower_case(path), "%2e", ".") + '/';
  for (const char* separator : {"%2f", "%5c", ";"}) {
    plain = replaced(plain, separator, "/");
  }
  return plain.find("/../") != std::string::npos;
}

// Browsers drop tabs, and take a backslash for a slash.
std::string with_plain_characters(std::string_view text) {
  std::string plain;
  for (const char byte : text) {
    const bool is_plain = std::isgraph(static_cast<unsigned char>(byte)) != 0 && byte != '\\';
    plain += is_plain ? std::string(1, byte) : cat('%', to_hex({&byte, 1}));
  }
  return plain;
}

// A cookie of one service must not go to another.
std::string confine_cookie(std::string_view cookie, const ProxyRoute& route) {
  const auto parts = split(cookie, ';');
  std::string confined(parts.front());
  std::string_view path;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    const size_t equals = std::min(part.find('='), part.size());
    const std::string name = lower_case(trim(part.substr(0, equals)));
    if (name == "path") {
      path = trim(part.substr(std::min(equals + 1, part.size())));
      remove_start(path, route.prefix);
    } else if (name != "domain") {
      confined.append(";").append(part);
    }
  }
  // Browsers ignore a longer attribute, and would then choose the path themselves.
  const bool is_usable = path.starts_with('/') && path.size() > 1 && path.size() < 512;
  return cat(confined, "; Path=", route.prefix, is_usable ? path : route.prefix.empty() ? "/" : "");
}

}  // namespace

std::string target_after(std::string_view target, size_t segments) {
  // A whole URL has two more slashes.
  segments += target.starts_with('/') ? 0 : 2;
  const size_t query = std::min(target.find('?'), target.size());
  size_t at = target.find('/');
  for (; segments > 0 && at < query; --segments) {
    at = target.find('/', at + 1);
  }
  return at < query ? std::string(target.substr(at)) : cat('/', target.substr(query));
}

bool has_chunked_body(const MessageHead& message) {
  return !find_header(message.headers, "Transfer-Encoding").empty();
}

// No other upgrade is passed on. After one to h2c, the client would send the key straight through.
bool asks_for_websocket(const MessageHead& request) {
  return request.method == "GET" && !has_chunked_body(request) &&
         request.content_length.value_or(0) == 0 &&
         equal_ignoring_case(find_header(request.headers, "Upgrade"), "websocket");
}

Result<std::string> head_for_service(const MessageHead& request, const ProxyRoute& route) {
  const auto has_secret = [&](std::string_view text) {
    return !route.secret.empty() && text.find(route.secret) != std::string_view::npos;
  };
  if (has_secret(route.target)) {
    return fail(Code::invalid_request, "the URL has the API key, which the sandbox must not see");
  }
  if (request.method == "CONNECT") {
    return fail(Code::method_not_allowed, "CONNECT is not passed on; use the port's /tcp route");
  }
  const std::string own = cat("localhost:", route.port);
  const std::string_view host = find_header(request.headers, "Host");
  const std::string_view connection = find_header(request.headers, "Connection");
  std::string head = cat(request.method, ' ', route.target, " HTTP/1.1\r\nHost: ", own, "\r\n");
  for (const auto& [name, value] : request.headers) {
    const std::string lower = lower_case(name);
    // Servers of WebSockets compare the origin with the host.
    if (lower == "origin" && (value == cat("http://", host) || value == cat("https://", host))) {
      DSEC_CHECK(append_header(head, name, "http://" + own));
    } else if (is_passed_on(lower, connection) && lower != "x-forwarded-prefix" &&
               !has_secret(name) && !has_secret(value)) {
      DSEC_CHECK(append_header(head, name, value));
    }
  }
  DSEC_CHECK(append_header(head, "X-Forwarded-Prefix", route.prefix));
  if (has_chunked_body(request)) {
    head += "Transfer-Encoding: chunked\r\n";
  } else if (request.content_length) {
    head += cat("Content-Length: ", *request.content_length, "\r\n");
  }
  return head + (asks_for_websocket(request) ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                                             : "Connection: close\r\n\r\n");
}

std::optional<std::string> confine_location(std::string_view location, const ProxyRoute& route) {
  const std::string plain = with_plain_characters(location);
  std::string_view rest = plain;
  const bool was_absolute = remove_own_origin(rest, route.port);
  const size_t mark = rest.find_first_of(":/?#");
  if (!was_absolute &&
      (rest.starts_with("//") || (mark != std::string_view::npos && rest[mark] == ':'))) {
    return std::nullopt;
  }
  // A service may heed X-Forwarded-Prefix.
  const bool is_rooted = remove_start(rest, route.prefix) || was_absolute || rest.starts_with('/');
  std::string path(rest.substr(0, rest.find_first_of("?#")));
  rest.remove_prefix(path.size());
  if (!is_rooted) {
    const std::string base = with_plain_characters(route.target.substr(0, route.target.find('?')));
    path = path.empty() ? base : base.substr(0, base.rfind('/') + 1) + path;
  }
  path = without_dot_segments(path.empty() ? "/" : path);
  if (hides_a_way_up(path)) {
    return std::nullopt;
  }
  return cat(route.prefix, path, rest);
}

Result<Head> head_for_caller(const MessageHead& answer, const ProxyRoute& route) {
  if (answer.status != 101 && (answer.status < 200 || answer.status > 599)) {
    return fail(Code::invalid_request, "the status ", answer.status, " is none of HTTP's");
  }
  // With a page's scripts and forms off, and an origin of its own, it can do nothing to the API's.
  Head head{
      .status = answer.status,
      .headers = {{std::string(kSourceHeader), "service"}, {"Vary", std::string(kKeyHeader)}}};
  if (!route.has_own_origin) {
    head.headers.emplace_back("Content-Security-Policy", "sandbox; default-src 'none'");
    head.headers.emplace_back("X-Content-Type-Options", "nosniff");
  }
  const std::string_view connection = find_header(answer.headers, "Connection");
  for (const auto& [name, value] : answer.headers) {
    std::string line;
    DSEC_CHECK(append_header(line, name, value));
    const std::string lower = lower_case(name);
    // Some clients fall back on the obsolete URI.
    if (lower == "location" || lower == "uri") {
      const auto confined = confine_location(value, route);
      head.headers.emplace_back(confined ? name : "Dsec-Location", confined.value_or(value));
    } else if (lower == "set-cookie") {
      head.headers.emplace_back(name, confine_cookie(value, route));
    } else if (is_passed_on(lower, connection) && !lower.starts_with("x-accel-") &&
               std::ranges::count(kOfTheOrigin, lower) == 0) {
      head.headers.emplace_back(name, value);
    }
  }
  return head;
}

}  // namespace dsec::http
