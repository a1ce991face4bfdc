#include "image/decompress.h"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

namespace dsec::image {

class Codec {
 public:
  virtual ~Codec() = default;

  // Takes bytes off the front of `input`, which is empty only at the end of the data.
  // Gives the number of bytes written.
  virtual Result<size_t> step(std::string_view& input, std::span<char> output) = 0;

  // Whether the data may end here. All three formats allow several frames in a row.
  bool between_frames() const { return between_frames_; }

 protected:
  bool between_frames_ = false;
};

namespace {

using namespace std::string_view_literals;

class Gzip : public Codec {
 public:
  Gzip() { inflateInit2(&stream_, 16 + MAX_WBITS); }
  ~Gzip() override { inflateEnd(&stream_); }

  Result<size_t> step(std::string_view& input, std::span<char> output) override {
    if (between_frames_) {
      // tar pads a compressed stream with zeros when it writes to a pipe.
      input.remove_prefix(std::min(input.find_first_not_of('\0'), input.size()));
      if (input.empty()) {
        return 0;
      }
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      return fail(Code::invalid_request,
                  "corrupt gzip data: ", stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    between_frames_ = status == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
};

class Zstd : public Codec {
 public:
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  Result<size_t> step(std::string_view& input, std::span<char> output) override {
    if (between_frames_ && input.empty()) {
      return 0;
    }
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    if (ZSTD_isError(status) != 0) {
      return fail(Code::invalid_request, "corrupt zstd data: ", ZSTD_getErrorName(status));
    }
    between_frames_ = status == 0;
    input.remove_prefix(from.pos);
    return to.pos;
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

class Xz : public Codec {
 public:
  Xz() : status_(lzma_stream_decoder(&stream_, 256 * kMiB, LZMA_CONCATENATED)) {}
  ~Xz() override { lzma_end(&stream_); }

  Result<size_t> step(std::string_view& input, std::span<char> output) override {
    stream_.next_in = reinterpret_cast<const uint8_t*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<uint8_t*>(output.data());
    stream_.avail_out = output.size();
    if (status_ == LZMA_OK) {
      status_ = lzma_code(&stream_, input.empty() ? LZMA_FINISH : LZMA_RUN);
    }
    if (status_ == LZMA_MEMLIMIT_ERROR) {
      return fail(Code::too_large, "the xz data needs more than 256 MiB to decompress");
    }
    if (status_ != LZMA_OK && status_ != LZMA_STREAM_END && status_ != LZMA_BUF_ERROR) {
      return fail(Code::invalid_request, "corrupt xz data");
    }
    between_frames_ = status_ == LZMA_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

 private:
  lzma_stream stream_{};
  lzma_ret status_;
};

std::unique_ptr<Codec> codec_for(std::string_view start) {
  if (start.starts_with("\x1f\x8b\x08")) {
    return std::make_unique<Gzip>();
  }
  const bool skippable_frame =
      start.size() >= 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18";
  if (start.starts_with("\x28\xb5\x2f\xfd") || skippable_frame) {
    return std::make_unique<Zstd>();
  }
  if (start.starts_with("\xfd\x37zXZ\0"sv)) {
    return std::make_unique<Xz>();
  }
  return nullptr;
}

}  // namespace

DecompressedStream::DecompressedStream(ByteStream& input, Meter& meter)
    : input_(input), meter_(meter) {}

DecompressedStream::~DecompressedStream() = default;

Result<std::string_view> DecompressedStream::read() {
  while (true) {
    if (pending_.empty() && !input_ended_) {
      DSEC_TRY(piece, input_.read());
      pending_ = piece;
      input_ended_ = piece.empty();
    }
    if (!std::exchange(started_, true)) {
      codec_ = codec_for(pending_);
    }
    if (!codec_) {
      return std::exchange(pending_, {});
    }
    // One piece of input can swell to gigabytes, which is too long between looks at the meter.
    DSEC_CHECK(meter_.advance(0));
    buffer_.resize(256 * kKiB);
    DSEC_TRY(count, codec_->step(pending_, buffer_));
    if (count > 0) {
      return std::string_view(buffer_.data(), count);
    }
    if (input_ended_) {
      if (!codec_->between_frames()) {
        return fail(Code::invalid_request, "the compressed data is truncated");
      }
      return std::string_view();
    }
  }
}

Result<bool> is_compressed(const Slice& slice) {
  std::string start(std::min<uint64_t>(slice.size, 8), '\0');
  DSEC_CHECK(read_exactly(slice.file.get(), slice.offset, start));
  return codec_for(start) != nullptr;
}

}  // namespace dsec::image
