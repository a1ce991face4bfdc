// The files of a saved image, whether in a folder or in a tar, which is never unpacked.
#pragma once

#include <map>

#include "image/byte_stream.h"

namespace dsec::image {

class Bundle {
 public:
  static Result<Bundle> from_folder(const std::string& path);
  // A compressed archive is first decompressed into `scratch`, since members are read in any order.
  static Result<Bundle> from_archive(const std::string& path, int scratch, Meter& meter);

  bool has(const std::string& name) const;
  Result<Slice> open(const std::string& name) const;

 private:
  struct Member {
    uint64_t offset = 0;
    uint64_t size = 0;
    std::string link;  // Another member's name: `docker save` stores equal layers once.
  };

  Fd file_;
  std::optional<std::map<std::string, Member>> members_;  // Absent for a folder.
};

// Whether a tar is a saved image rather than a root file system, which its first entries give away.
Result<bool> is_saved_image(const Slice& tar, Meter& meter);

}  // namespace dsec::image
