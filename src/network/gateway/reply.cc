#include "network/gateway/reply.h"

#include "http/answer_head.h"
#include "network/formats/web_heads.h"

namespace dsec::network {

Task<Result<>> Reply::begin(unsigned status, http::Fields headers, std::optional<uint64_t> length) {
  has_body_ = !is_head_ && status >= 200 && http::may_have_body(status);
  chunked_ = has_body_ && !length && !http_1_0_;
  if (status == 101) {
    headers.insert(headers.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
  } else if (!keep_alive_) {
    headers.emplace_back("Connection", "close");
  }
  if (chunked_) {
    headers.emplace_back("Transfer-Encoding", "chunked");
  } else if (length && (has_body_ || is_head_)) {
    headers.emplace_back("Content-Length", cat(*length));
  }
  DSEC_CO_TRY(head, format_head(status_line(status), headers));
  has_begun_ = true;
  co_return co_await client_.write(head);
}

Task<Result<>> Reply::add(std::string_view piece) {
  std::string chunk(http::kLastChunk);
  if (chunked_ && !piece.empty()) {
    http::frame_chunk(chunk, piece);
  }
  const std::string_view plain = has_body_ ? piece : "";
  co_return co_await client_.write(chunked_ ? chunk : plain);
}

Task<Result<>> Reply::refuse(unsigned status, std::string why) {
  close_after();
  const std::string text = cat("dsec gateway: ", why, '\n');
  const http::Fields headers(1, {"Content-Type", "text/plain"});
  DSEC_CO_CHECK(co_await begin(status, headers, text.size()));
  co_return co_await add(text);
}

}  // namespace dsec::network
