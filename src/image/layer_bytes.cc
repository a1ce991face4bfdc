#include "image/layer_bytes.h"

#include "image/byte_stream.h"

namespace dsec::image {
namespace {

class FileBytes : public LayerBytes {
 public:
  explicit FileBytes(Fd file) : file_(std::move(file)) {}

  Result<> read(uint64_t offset, std::span<char> buffer) override {
    if (const auto done = read_exactly(file_.get(), offset, buffer); !done) {
      return fail(Code::store_unavailable, "a layer cannot be read: ", done.error().message);
    }
    return {};
  }

 private:
  Fd file_;
};

}  // namespace

std::unique_ptr<LayerBytes> bytes_of_file(Fd file) {
  return std::make_unique<FileBytes>(std::move(file));
}

}  // namespace dsec::image
