#include "http/answer_head.h"

#include "http/request_id.h"

namespace dsec::http {
namespace {

constexpr std::pair<unsigned, std::string_view> kReasons[] = {
    {200, "OK"},
    {201, "Created"},
    {204, "No Content"},
    {400, "Bad Request"},
    {401, "Unauthorized"},
    {403, "Forbidden"},
    {404, "Not Found"},
    {405, "Method Not Allowed"},
    {408, "Request Timeout"},
    {409, "Conflict"},
    {410, "Gone"},
    {413, "Content Too Large"},
    {422, "Unprocessable Content"},
    {429, "Too Many Requests"},
    {500, "Internal Server Error"},
    {501, "Not Implemented"},
    {503, "Service Unavailable"},
    {504, "Gateway Timeout"},
};

}  // namespace

std::string_view reason_for(unsigned status) {
  for (const auto& [number, reason] : kReasons) {
    if (number == status) {
      return reason;
    }
  }
  return {};
}

bool may_have_body(unsigned status) { return status != 204 && status != 304; }

Result<> append_headers(std::string& text, const Fields& headers, std::string_view request_id) {
  for (const auto& [name, value] : headers) {
    DSEC_CHECK(append_header(text, name, value));
  }
  if (request_id.empty() || !find_header(headers, kRequestIdHeader).empty()) {
    return {};
  }
  return append_header(text, kRequestIdHeader, request_id);
}

Result<std::string> format_answer_head(const Head& head, const Framing& framing) {
  std::string text;
  text.reserve(256);
  text.append("HTTP/1.1 ").append(std::to_string(head.status)).append(" ");
  text.append(reason_for(head.status)).append("\r\n");
  if (!head.content_type.empty()) {
    DSEC_CHECK(append_header(text, "Content-Type", head.content_type));
  }
  DSEC_CHECK(append_headers(text, head.headers, framing.request_id));
  if (may_have_body(head.status)) {
    if (framing.length) {
      text.append("Content-Length: ").append(std::to_string(*framing.length)).append("\r\n");
    } else if (!framing.http_1_0) {
      text += "Transfer-Encoding: chunked\r\n";
    }
  }
  if (!framing.keep_alive) {
    text += "Connection: close\r\n";
  } else if (framing.http_1_0) {
    text += "Connection: keep-alive\r\n";
  }
  text += "\r\n";
  return text;
}

}  // namespace dsec::http
