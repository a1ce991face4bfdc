// The lines of a stream, one at a time.
#pragma once

#include <optional>

#include "cli/tar.h"

namespace dsec::cli {

class LineReader {
 public:
  LineReader(ByteSource source, size_t longest) : source_(std::move(source)), longest_(longest) {}

  // With its newline, which only the last may lack. Valid until the next call. Empty at the end.
  Result<std::string_view> next();

 private:
  ByteSource source_;
  size_t longest_;
  std::string_view unread_;
  std::string line_;
  bool ended_ = false;
};

// Reads from where the descriptor stands. `name` is for messages.
ByteSource source_of_file(int file, std::string name);

}  // namespace dsec::cli
