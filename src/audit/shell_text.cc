#include "audit/shell_text.h"

#include <algorithm>

#include "base/text.h"

namespace dsec::audit {
namespace {

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// Whether a command can start after it.
bool ends_command(std::string_view text) {
  const size_t last = text.find_last_not_of(" \t");
  return last == std::string_view::npos ||
         std::string_view("\n;&|").find(text[last]) != std::string_view::npos;
}

}  // namespace

std::string_view shadowing_function(std::string_view command) {
  constexpr std::string_view kNames[] = {"python", "python3", "pytest", "tox",
                                         "node",   "npm",     "cargo"};
  constexpr std::string_view kKeyword = "function ";
  for (const std::string_view name : kNames) {
    for (size_t at = command.find(name); at != std::string_view::npos;
         at = command.find(name, at + 1)) {
      std::string_view before = command.substr(0, at);
      std::string_view rest = after_blanks(command.substr(at + name.size()));
      const bool has_keyword = before.ends_with(kKeyword);
      const bool has_brackets = rest.starts_with("()");
      before.remove_suffix(has_keyword ? kKeyword.size() : 0);
      rest = after_blanks(rest.substr(has_brackets ? 2 : 0));
      if ((has_keyword || has_brackets) && rest.starts_with('{') && ends_command(before)) {
        return name;
      }
    }
  }
  return {};
}

}  // namespace dsec::audit
