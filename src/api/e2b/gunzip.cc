#include "api/e2b/gunzip.h"

#define ZLIB_CONST
#include <zlib.h>

namespace dsec::api::e2b {
namespace {

class Gunzip {
 public:
  explicit Gunzip(PieceSource packed) : packed_(std::move(packed)) {
    constexpr int kGzipOnly = 16;
    inflateInit2(&stream_, MAX_WBITS + kGzipOnly);
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  Task<Result<std::string_view>> next() {
    co_await let_others_run();  // A few bytes can stand for very many.
    while (true) {
      if (stream_.avail_in == 0 && !may_hold_more_) {
        DSEC_CO_TRY(piece, co_await packed_());
        if (piece.empty()) {
          co_return is_whole_ ? Result<std::string_view>() : damaged();
        }
        stream_.next_in = reinterpret_cast<const Bytef*>(piece.data());
        stream_.avail_in = static_cast<uInt>(piece.size());
      }
      DSEC_CO_TRY(bytes, unpack_some());
      if (!bytes.empty()) {
        co_return bytes;
      }
    }
  }

 private:
  static Failure damaged() { return fail(Code::invalid_request, "the body is not whole gzip"); }

  Result<std::string_view> unpack_some() {
    if (is_whole_) {
      inflateReset(&stream_);  // Another member follows.
    }
    stream_.next_out = reinterpret_cast<Bytef*>(plain_.data());
    stream_.avail_out = static_cast<uInt>(plain_.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      return damaged();
    }
    is_whole_ = status == Z_STREAM_END;
    may_hold_more_ = !is_whole_ && stream_.avail_out == 0;
    return std::string_view(plain_.data(), plain_.size() - stream_.avail_out);
  }

  PieceSource packed_;
  z_stream stream_{};
  std::string plain_ = std::string(protocol::kLargestChunk, '\0');
  bool is_whole_ = false;
  bool may_hold_more_ = false;
};

}  // namespace

PieceSource gunzipped(PieceSource packed) {
  return [gunzip = std::make_shared<Gunzip>(std::move(packed))] { return gunzip->next(); };
}

}  // namespace dsec::api::e2b
