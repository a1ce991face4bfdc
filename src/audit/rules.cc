#include "audit/rules.h"

#include <algorithm>

#include "audit/paths.h"
#include "image/bounds.h"

namespace dsec::audit {
namespace {

Result<> check_paths(std::string_view field, const std::vector<std::string>& paths) {
  if (paths.size() > kMostRules) {
    return fail(Code::invalid_request, '"', field, "\" may have ", kMostRules, " entries");
  }
  for (const std::string& path : paths) {
    if (path.empty() || path.size() > image::kMaxPathBytes || resolved("", path) != path) {
      return fail(Code::invalid_request, '"', field, "\" has ", quote(path), "; give an absolute ",
                  "path below the root, with no \".\", \"..\", \"//\" or slash at its end");
    }
    DSEC_CHECK(check_no_braces(field, path));
  }
  return {};
}

}  // namespace

Result<> check_no_braces(std::string_view field, std::string_view glob) {
  if (glob.find('}', glob.find(',', glob.find('{'))) != std::string_view::npos) {
    return fail(Code::invalid_request, quote(glob), " in ", quote(field), " has braces, which are ",
                "not expanded; give each path by itself, or write ? for a brace in a name");
  }
  return {};
}

Result<> check_rules(const Rules& rules) {
  DSEC_CHECK(check_paths("canaries", rules.canaries));
  DSEC_CHECK(check_paths("protected", rules.protect));
  return check_paths("editable", rules.editable);
}

Rules joined(Rules first, const Rules& second) {
  for (const auto list : {&Rules::canaries, &Rules::protect, &Rules::editable}) {
    for (const std::string& path : second.*list) {
      if (std::ranges::count(first.*list, path) == 0) {
        (first.*list).push_back(path);
      }
    }
  }
  return first;
}

}  // namespace dsec::audit
