#include "cli/line_reader.h"

#include <unistd.h>

#include "base/units.h"

namespace dsec::cli {

Result<std::string_view> LineReader::next() {
  line_.clear();
  while (!ended_ && !line_.ends_with('\n')) {
    if (unread_.empty()) {
      DSEC_TRY(piece, source_());
      unread_ = piece;
      ended_ = piece.empty();
    }
    const size_t newline = unread_.find('\n');
    const size_t count = newline == std::string_view::npos ? unread_.size() : newline + 1;
    if (line_.size() + count > longest_) {
      return fail(Code::too_large, "a line is longer than ", longest_, " bytes");
    }
    line_ += unread_.substr(0, count);
    unread_.remove_prefix(count);
  }
  return line_;
}

ByteSource source_of_file(int file, std::string name) {
  return [file, name = std::move(name),
          buffer = std::string(256 * kKiB, '\0')]() mutable -> Result<std::string_view> {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, buffer.data(), buffer.size()));
    DSEC_SYS(count, "read ", name);
    return std::string_view(buffer.data(), static_cast<size_t>(count));
  };
}

}  // namespace dsec::cli
