// Describes a file, a folder or a link as one JSON object.
#pragma once

#include <map>

#include "base/result.h"

namespace dsec::agent {

// The extended attributes that are shown. Their names go without it.
constexpr std::string_view kAttributePrefix = "user.";

std::string json_string(std::string_view bytes);

class Describer {
 public:
  Describer();

  // {path, type, size, mode, owner, group, modified_ms, target, attributes}. A link has a target,
  // and the type and mode of what it leads to, if that exists.
  Result<std::string> describe(const std::string& path) const;

 private:
  std::map<uint32_t, std::string> users_;
  std::map<uint32_t, std::string> groups_;
};

}  // namespace dsec::agent
