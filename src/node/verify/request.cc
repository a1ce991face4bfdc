#include "node/verify/request.h"

#include <algorithm>

#include "audit/rules.h"
#include "image/bounds.h"

namespace dsec {
namespace {

constexpr size_t kMostPatterns = 256;
constexpr size_t kLongestPattern = 1024;
constexpr size_t kMostHiddenFiles = 1000;
constexpr size_t kMostCollected = 64;

Result<> check_count(std::string_view field, size_t count, size_t most) {
  if (count > most) {
    return fail(Code::invalid_request, quote(field), " may have ", most, " entries, and has ",
                count);
  }
  return {};
}

std::string fault_in_path(std::string_view path, size_t longest) {
  const auto names = names_along(path);
  const auto is_long = [](std::string_view name) { return name.size() > image::kMaxNameBytes; };
  if (!path.starts_with('/')) {
    return "must start with /";
  }
  if (path.size() > longest || names.size() > image::kMaxDepth ||
      std::ranges::any_of(names, is_long)) {
    return cat("may be ", longest, " bytes long and ", image::kMaxDepth, " levels deep, with ",
               image::kMaxNameBytes, " bytes in a name");
  }
  if (std::ranges::count(names, "..") > 0) {
    return "holds \"..\"; write the path without it";
  }
  if (!names.empty() && is_kernel_folder(names[0])) {
    return cat("is under /", names[0], ", which holds none of a sandbox's files");
  }
  return {};
}

Result<> check_path(std::string_view field, std::string_view path, size_t longest) {
  if (const std::string fault = fault_in_path(path, longest); !fault.empty()) {
    return fail(Code::invalid_request, quote(path), " in ", quote(field), ' ', fault);
  }
  return {};
}

Result<> check_patterns(std::string_view field, const std::vector<std::string>& patterns) {
  DSEC_CHECK(check_count(field, patterns.size(), kMostPatterns));
  for (const std::string& pattern : patterns) {
    DSEC_CHECK(check_path(field, pattern, kLongestPattern));
    DSEC_CHECK(audit::check_no_braces(field, pattern));
  }
  return {};
}

}  // namespace

std::vector<std::string_view> names_along(std::string_view path) {
  auto names = split(path, '/');
  std::erase_if(names, [](std::string_view name) { return name.empty() || name == "."; });
  return names;
}

bool is_kernel_folder(std::string_view name) {
  return name == "proc" || name == "dev" || name == "sys";
}

Result<> check_request(const VerifyRequest& request) {
  DSEC_CHECK(check_patterns("keep", request.keep));
  DSEC_CHECK(check_patterns("restore", request.restore));
  DSEC_CHECK(check_count("layers", request.layers.size(), image::kMaxLayers - 1));
  DSEC_CHECK(check_count("files", request.files.size(), kMostHiddenFiles));
  for (const auto& [path, text] : request.files) {
    DSEC_CHECK(check_path("files", path, image::kMaxPathBytes));
    if (path.ends_with('/') || names_along(path).empty()) {
      return fail(Code::invalid_request, quote(path), " in \"files\" names a folder; add the ",
                  "file's name");
    }
  }
  DSEC_CHECK(check_count("collect", request.collect.size(), kMostCollected));
  for (const std::string& path : request.collect) {
    if (path.empty() || path.size() > image::kMaxPathBytes) {
      return fail(Code::invalid_request, "a path in \"collect\" must be from 1 to ",
                  image::kMaxPathBytes, " bytes long");
    }
  }
  return {};
}

}  // namespace dsec
