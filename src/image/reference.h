// The syntax of digests, image names and sources.
#pragma once

#include "base/result.h"

namespace dsec::image {

// "sha256:" and 64 hex digits, so that it is safe in a path.
bool is_digest(std::string_view text);
std::string_view hex_of(std::string_view digest);

Result<> check_name(std::string_view name);

struct Source {
  enum class Kind { base, registry, daemon, oci_folder, oci_archive, docker_archive, path };

  Kind kind;
  std::string location;  // An absolute path, or an image reference.
  std::string tag;       // Picks one image of a folder or archive.
};

Result<Source> parse_source(std::string_view text);

}  // namespace dsec::image
