// The two ends of a blocking stream of bytes.
#pragma once

#include <span>

#include "base/result.h"
#include "base/units.h"

namespace dsec::agent {

constexpr size_t kCopySize = 128 * kKiB;

class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Zero at the end.
  virtual Result<size_t> read(std::span<char> buffer) = 0;
};

class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual Result<> write(std::string_view bytes) = 0;
};

}  // namespace dsec::agent
