// The console's files, which scripts/embed_console.py puts in the binary.
#pragma once

#include <span>
#include <string_view>

namespace dsec::api::console {

struct File {
  std::string_view name;
  std::string_view media_type;
  std::string_view etag;
  std::string_view bytes;
};

std::span<const File> files();

}  // namespace dsec::api::console
