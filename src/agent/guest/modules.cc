#include "agent/guest/modules.h"

#include <fnmatch.h>
#include <sys/syscall.h>

#include <algorithm>
#include <ranges>

#include "os/file.h"

namespace dsec::agent {
namespace {

// modprobe takes - and _ for the same.
std::string normal(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '-', '_');
  return text;
}

std::string name_of_file(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return normal(path.substr(0, path.find(".ko")));
}

class Planner {
 public:
  explicit Planner(const ModuleIndex& index) : index_(index) {}

  void add(std::string_view wanted) {
    const std::string name = normal(wanted);
    if (std::ranges::count(seen_, name) > 0) {
      return;
    }
    seen_.push_back(name);
    if (add_module(name)) {
      return;
    }
    // "alias PATTERN MODULE". Those of hardware are most of the file, and have a colon.
    for (const std::string_view line : split(index_.aliases, '\n')) {
      const bool skipped = line.find(':') != line.npos && name.find(':') == name.npos;
      const auto words = skipped ? std::vector<std::string_view>() : split(line, ' ');
      if (words.size() == 3 && fnmatch(normal(words[1]).c_str(), name.c_str(), 0) == 0) {
        add(words[2]);
      }
    }
  }

  std::vector<std::string> files;

 private:
  // "FILE: FILE...", with the deepest dependency last.
  bool add_module(const std::string& name) {
    for (const std::string_view line : split(index_.dependencies, '\n')) {
      const size_t colon = line.find(':');
      if (colon == std::string_view::npos || name_of_file(line.substr(0, colon)) != name) {
        continue;
      }
      const auto needed = split(line.substr(colon + 1), ' ');
      for (const std::string_view file : needed | std::views::reverse) {
        if (!file.empty()) {
          add(name_of_file(file));
        }
      }
      add_soft_dependencies(name);
      files.emplace_back(line.substr(0, colon));
      return true;
    }
    return false;
  }

  // "softdep MODULE pre: NAME... post: NAME..."
  void add_soft_dependencies(const std::string& name) {
    for (const std::string_view line : split(index_.soft_dependencies, '\n')) {
      const auto words = split(line, ' ');
      if (words.size() > 3 && normal(words[1]) == name && words[2] == "pre:") {
        for (size_t at = 3; at < words.size() && words[at] != "post:"; ++at) {
          add(words[at]);
        }
      }
    }
  }

  const ModuleIndex& index_;
  std::vector<std::string> seen_;
};

Result<> insert(int folder, const std::string& path) {
  if (access(cat("/sys/module/", name_of_file(path), "/initstate").c_str(), F_OK) == 0) {
    return {};
  }
  constexpr int kCompressed = 4;
  DSEC_TRY(file, open_at(folder, path, O_RDONLY));
  if (syscall(SYS_finit_module, file.get(), "", path.ends_with(".ko") ? 0 : kCompressed) < 0 &&
      errno != EEXIST) {
    return fail_errno("load ", path);
  }
  return {};
}

}  // namespace

std::vector<std::string> plan_modules(const ModuleIndex& index, std::string_view name) {
  Planner planner(index);
  planner.add(name);
  return std::move(planner.files);
}

Result<> load_module(std::string_view name) {
  DSEC_TRY(folder, open_directory(AT_FDCWD, "/modules"));
  const auto text = [&](const char* file) { return read_file(folder.get(), file).value_or(""); };
  const ModuleIndex index{text("modules.dep"), text("modules.alias"), text("modules.softdep")};
  // One for hardware that is missing may fail. If it was needed, the last fails too.
  Result<> last;
  for (const std::string& path : plan_modules(index, name)) {
    last = insert(folder.get(), path);
  }
  return last;
}

}  // namespace dsec::agent
