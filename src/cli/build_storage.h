// buildah, on storage that is dsec's own and that one build holds at a time.
#pragma once

#include <vector>

#include "os/fd.h"

namespace dsec::cli {

class BuildStorage {
 public:
  // Takes the first folder of the user's cache that no other build holds.
  static Result<BuildStorage> claim();

  // Clears what a killed build left, and finds a storage driver that works.
  Result<> prepare();

  // Removes all but the cached images, and those too if they are larger than the limit.
  Result<> clean_up(uint64_t limit_bytes) const;

  // A path for a file that lasts until the clean-up.
  std::string work_path(std::string_view name) const { return cat(folder_, "/work/", name); }

  // Shows its output, and fails unless it exits with 0.
  Result<> buildah(std::vector<std::string> arguments, int interrupt) const;

  // Gives its standard output instead, and starts it in the folder of work_path().
  Result<std::string> ask_buildah(std::vector<std::string> arguments, int interrupt) const;

  bool has_image(const std::string& name) const;

  // The digests that the server gave to images from this cache, which a rebuild may give again.
  bool has_built(std::string_view digest) const;
  Result<> note_built(std::string_view digest) const;

 private:
  enum class Errors { shown, hidden };

  BuildStorage(std::string folder, Fd lock) : folder_(std::move(folder)), lock_(std::move(lock)) {}

  std::string driver_folder() const { return cat(folder_, "/images/", driver_); }
  std::string built_path(std::string_view digest) const;
  std::vector<std::string> buildah_command(std::vector<std::string> arguments) const;
  std::vector<std::string> as_owner(std::vector<std::string> argv) const;
  Result<std::string> capture(std::vector<std::string> argv, Errors errors, int interrupt) const;
  Result<> remove(const std::string& path) const;

  std::string folder_;
  Fd lock_;
  std::string driver_;  // Empty until one is known to work.
};

}  // namespace dsec::cli
