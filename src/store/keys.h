// Which keys and prefixes a store takes.
#pragma once

#include "base/result.h"

namespace dsec::store {

// Where a folder store keeps unfinished objects. No key is under it.
constexpr char kDraftFolder[] = "tmp";

bool is_key_part(std::string_view part);
Result<> check_key(std::string_view key);

// A prefix may be empty, and may end with a slash or within a part.
Result<> check_prefix(std::string_view prefix);

struct KeyParts {
  std::string folder;  // Empty at the top.
  std::string name;
};

// Cuts a key or a prefix at its last slash.
KeyParts split_key(std::string_view key);

}  // namespace dsec::store
