#include "network/formats/web_heads.h"

#include <algorithm>

#include "http/answer_head.h"

namespace dsec::network {
namespace {

constexpr std::string_view kHopHeaders =
    "connection content-length expect host keep-alive proxy-authenticate proxy-authorization "
    "proxy-connection te trailer transfer-encoding upgrade";

// One that ends in a dash is a prefix.
constexpr std::string_view kVolatileHeaders =
    "baggage cache-control date if-modified-since if-none-match if-range npm- pacote- pragma "
    "referer sentry-trace traceparent tracestate x-amzn-trace-id x-fetch-attempts x-request-id";

bool is_listed(std::string_view name, std::string_view list) {
  return std::ranges::any_of(split(list, ' '), [&](std::string_view entry) {
    return http::equal_ignoring_case(entry.ends_with('-') ? name.substr(0, entry.size()) : name,
                                     entry);
  });
}

}  // namespace

void remove_header(http::Fields& headers, std::string_view name) {
  std::erase_if(headers,
                [&](const auto& header) { return http::equal_ignoring_case(header.first, name); });
}

void set_header(http::Fields& headers, std::string_view name, std::string_view value) {
  remove_header(headers, name);
  headers.emplace_back(name, value);
}

bool is_chunked(const http::MessageHead& head) {
  return !http::find_header(head.headers, "Transfer-Encoding").empty();
}

// Only to a WebSocket: within HTTP/2, requests could name any host.
bool wants_upgrade(const http::MessageHead& head) {
  return http::equal_ignoring_case(http::find_header(head.headers, "Upgrade"), "websocket");
}

http::Fields end_to_end_headers(const http::Fields& headers) {
  http::Fields kept = headers;
  std::erase_if(kept, [](const auto& header) { return is_listed(header.first, kHopHeaders); });
  return kept;
}

void make_repeatable(http::Fields& headers) {
  std::erase_if(headers,
                [](const auto& header) { return is_listed(header.first, kVolatileHeaders); });
  for (auto& [name, value] : headers) {
    for (char& letter : name) {
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    if (name == "user-agent") {
      value = value.substr(0, value.find(' '));  // The rest describes the machine.
    }
  }
  std::ranges::stable_sort(headers, {}, &http::Fields::value_type::first);
}

Result<std::string> format_head(std::string_view first_line, const http::Fields& headers) {
  std::string head = cat(first_line, "\r\n");
  for (const auto& [name, value] : headers) {
    DSEC_CHECK(http::append_header(head, name, value));
  }
  return head + "\r\n";
}

std::optional<std::string> plain_path(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string decoded;
  for (size_t at = 0; at < target.size(); ++at) {
    const auto escaped =
        target[at] == '%' ? parse_number<uint8_t>(target.substr(at + 1, 2), 16) : std::nullopt;
    const int byte = std::tolower(escaped.value_or(static_cast<uint8_t>(target[at])));
    decoded += byte == '\\' ? '/' : static_cast<char>(byte);
    at += escaped ? 2 : 0;
  }
  std::string plain = "/";
  for (std::string_view segment : split(decoded, '/')) {
    segment = segment.substr(0, segment.find(';'));
    if (segment == "..") {
      return std::nullopt;
    }
    plain += segment.empty() || segment == "." ? "" : cat(segment, '/');
  }
  return plain;
}

std::string status_line(unsigned status) {
  return cat("HTTP/1.1 ", status, ' ', http::reason_for(status));
}

}  // namespace dsec::network
