// The bytes of a finished layer, wherever it is.
#pragma once

#include <span>

#include "image/image.h"
#include "os/fd.h"

namespace dsec::image {

class LayerBytes {
 public:
  virtual ~LayerBytes() = default;

  // Fills `buffer`, or fails. A call may be a round trip to a store.
  virtual Result<> read(uint64_t offset, std::span<char> buffer) = 0;
};

using OpenLayer = std::function<Result<std::unique_ptr<LayerBytes>>(const Layer&)>;

// A failed or short read is store_unavailable.
std::unique_ptr<LayerBytes> bytes_of_file(Fd file);

}  // namespace dsec::image
