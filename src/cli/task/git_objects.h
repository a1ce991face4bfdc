// Reads a git repository's objects, loose and packed. It trusts none of the bytes.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "base/result.h"

namespace dsec::cli {

// A folder's files, by their relative paths. Whoever made it keeps the bytes alive.
using GitFiles = std::map<std::string, std::string_view>;

struct GitObject {
  enum class Type : uint8_t { commit = 1, tree, blob, tag };

  Type type = Type::blob;
  std::string bytes;
};

// An id is 20 raw bytes, or 32 in a repository that uses SHA-256.
class GitObjects {
 public:
  using Object = std::shared_ptr<const GitObject>;

  explicit GitObjects(size_t id_size) : id_size_(id_size) {}

  // `prefix` leads to an "objects" folder among the files: "objects/", or "".
  Result<> add(const GitFiles& files, std::string_view prefix);

  bool contains(const std::string& id) const { return places_.contains(id); }
  std::vector<std::string> ids() const;
  // Null if there is none.
  Result<Object> read(const std::string& id);

  size_t id_size() const { return id_size_; }
  // From the start of `text`. Empty if no id is there.
  std::string parse_id(std::string_view text) const;
  std::string id_of(std::string_view type, std::string_view bytes) const;

 private:
  struct Place {
    std::string_view file;
    uint64_t offset = 0;  // Zero: it is loose.
  };

  Result<> add_pack(std::string_view index, std::string_view pack);
  Result<Object> read_at(Place place);

  size_t id_size_;
  std::unordered_map<std::string, Place> places_;
  std::unordered_map<const char*, Object> cache_;
  size_t cached_bytes_ = 0;
};

// What git's delta makes of `base`.
Result<std::string> apply_git_delta(std::string_view base, std::string_view delta);

}  // namespace dsec::cli
