// The bytes of a transfer: in its entry if they are few, else in a file beside the log.
#pragma once

#include "base/crypto.h"
#include "base/units.h"
#include "os/fd.h"
#include "trajectory/entry.h"
#include "trajectory/secrets.h"

namespace dsec::trajectory {

constexpr size_t kLargestInline = 64 * kKiB;

struct Content {
  uint64_t size = 0;
  std::string sha256;
  bool kept = false;
  std::string bytes;             // If it is kept and short.
  std::string file_sha256;       // If it is kept and long. It differs by what was masked.
  std::vector<uint64_t> masked;  // Where in that file the API key was.
  DSEC_WIRE(size, sha256, kept, bytes, file_sha256, masked)

  bool is_in_file() const { return kept && size > kLargestInline; }
};

class ContentWriter {
 public:
  ContentWriter(int directory, std::string path, Secrets secrets)
      : directory_(directory), path_(std::move(path)), secrets_(std::move(secrets)) {}

  uint64_t size() const { return content_.size; }
  uint64_t bytes_on_disk() const { return file_ ? written_ : 0; }

  // Whether a call may touch the disk, once `more` bytes have been added.
  bool would_block(size_t more) const { return content_.kept && size() + more > kLargestInline; }

  Result<> add(std::string_view piece);
  // From now on, only the size and the hash are taken.
  void drop();
  Result<Content> finish();

 private:
  Result<> spill(size_t held_back);

  int directory_;
  std::string path_;
  Secrets secrets_;
  Content content_{.kept = true};
  Sha256 hash_;
  bool any_masked_ = false;
  Fd file_;
  uint64_t written_ = 0;
};

// Opens a content's file, once all of it has been checked.
Result<Fd> open_content(int directory, const std::string& path, const Content& content);

}  // namespace dsec::trajectory
