#include "api/console/console.h"

#include <algorithm>

#include "api/console/files.h"

namespace dsec::api::console {
namespace {

// With no Trusted Types policy, the browser refuses every way of making markup or code from a text.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

// Addresses are relative, here and in the files, so that a proxy may put a prefix before them.
Task<Result<>> redirect(http::Exchange& exchange, const char* location) {
  http::Head head{302};
  head.headers.emplace_back("Location", location);
  co_return co_await exchange.respond(head, "");
}

http::Head head_for(const File& file, bool is_cached) {
  return {is_cached ? 304U : 200U,
          std::string(file.media_type),
          {{"ETag", std::string(file.etag)},
           {"Cache-Control", "no-cache"},
           {"Content-Security-Policy", kPolicy},
           {"Cross-Origin-Opener-Policy", "same-origin"},
           {"Cross-Origin-Resource-Policy", "same-origin"},
           {"Referrer-Policy", "no-referrer"},
           {"X-Content-Type-Options", "nosniff"}}};
}

}  // namespace

bool is_wanted(const http::Exchange& exchange) {
  if (!exchange.segments().empty()) {
    return exchange.segments().front() == "console";
  }
  return exchange.method() == "GET" &&
         exchange.header("Accept").find("text/html") != std::string_view::npos;
}

Task<Result<>> serve(http::Exchange& exchange) {
  const std::vector<std::string>& segments = exchange.segments();
  if (exchange.method() != "GET" && exchange.method() != "HEAD") {
    co_return fail(Code::method_not_allowed, "the console takes GET, HEAD, not ",
                   quote(exchange.method()));
  }
  if (segments.empty()) {
    co_return co_await redirect(exchange, "console");
  }
  const std::string_view name = segments.size() == 1 ? "index.html" : std::string_view(segments[1]);
  if (segments.size() == 2 && (name.empty() || name == "index.html")) {
    co_return co_await redirect(exchange, "../console");
  }
  const std::span<const File> all = files();
  const auto file = std::ranges::find(all, name, &File::name);
  if (file == all.end() || segments.size() > 2) {
    co_return fail(Code::not_found, "the console has no such file; it is at /console");
  }
  const bool is_cached =
      exchange.header("If-None-Match").find(file->etag) != std::string_view::npos;
  const http::Head head = head_for(*file, is_cached);
  co_return co_await exchange.respond(head, file->bytes);
}

}  // namespace dsec::api::console
