#include "node/fncall/policy.h"

#include <sched.h>

#include <algorithm>
#include <set>

#include "agent/protocol/calls.h"

namespace dsec {
namespace {

constexpr size_t kLongestName = 255;

// The interpreter, the loader or a numerical library reads these once, at its start.
bool is_read_at_start(std::string_view entry) {
  constexpr std::string_view kPrefixes[] = {
      "PYTHON", "LD_",   "LC_",      "LANG", "TZ=",      "PATH=",   "HOME=", "MALLOC_", "GLIBC_",
      "OMP_",   "GOMP_", "OPENBLAS", "MKL_", "NUMEXPR_", "PYTORCH", "TORCH", "CUDA_",   "NPY_"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return entry.starts_with(prefix); });
}

}  // namespace

Languages built_in_languages() {
  Languages languages;
  languages["python"] = {.file = std::string(protocol::kPythonFile),
                         .check = {"python3", "-m", "py_compile", "main.py"},
                         .run = {"python3", "main.py"},
                         .aliases = {"py", "python3"}};
  languages["c"] = {.file = "main.c",
                    .compile = {"gcc", "-O2", "-pipe", "-pthread", "main.c", "-o", "main", "-lm"},
                    .artefacts = {"main"},
                    .run = {"./main"}};
  // Compilers before GCC 10 know C++20 only by this name.
  languages["cpp"] = {
      .file = "main.cpp",
      .compile = {"g++", "-O2", "-pipe", "-pthread", "-std=gnu++2a", "main.cpp", "-o", "main"},
      .artefacts = {"main"},
      .run = {"./main"},
      .aliases = {"c++", "cc", "cxx"}};
  // It has no check: a script can change how its later lines are parsed.
  languages["bash"] = {.file = "main.sh", .run = {"bash", "main.sh"}, .aliases = {"sh", "shell"}};
  languages["javascript"] = {.file = "main.js",
                             .check = {"node", "--check", "main.js"},
                             .run = {"node", "main.js"},
                             .aliases = {"js", "node", "nodejs"}};
  return languages;
}

unsigned usable_cores() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
}

Result<> check_policy(const FnCallPolicy& policy) {
  for (const auto& [name, language] : policy.languages) {
    const std::string key = cat("fncall.languages.", name);
    if (language.run.empty() || !check_file_names({language.file})) {
      return fail(Code::invalid_request, key, R"( needs "run", and "file" as a relative path)");
    }
    if (language.compile.empty() != language.artefacts.empty()) {
      return fail(Code::invalid_request, key,
                  R"( needs "compile" and "artefacts", the files that it makes, or neither)");
    }
  }
  return {};
}

Result<const Language*> find_language(const Languages& languages, std::string_view name) {
  if (const auto found = languages.find(std::string(name)); found != languages.end()) {
    return &found->second;
  }
  std::string known;
  for (const auto& [own_name, language] : languages) {
    if (std::ranges::count(language.aliases, name) > 0) {
      return &language;
    }
    known += cat(known.empty() ? "" : ", ", own_name);
  }
  return fail(Code::invalid_request, "\"language\" must be one of: ", known, "; not ", quote(name));
}

bool can_run_warm(const Language& language, const std::vector<std::string>& env) {
  if (language.run.size() != 2 || !language.compile.empty()) {
    return false;
  }
  const std::string_view program = language.run[0];
  return program.substr(program.rfind('/') + 1).starts_with("python") &&
         language.run[1] == protocol::kPythonFile && language.file == protocol::kPythonFile &&
         std::ranges::none_of(env, is_read_at_start);
}

Result<> check_file_names(const std::vector<std::string_view>& paths) {
  constexpr size_t kLongestPath = 1024;
  const auto is_odd = [](std::string_view part) {
    return part.empty() || part == "." || part == ".." || part.size() > kLongestName;
  };
  std::set<std::string_view> files;
  for (const std::string_view path : paths) {
    if (path.size() > kLongestPath || std::ranges::any_of(split(path, '/'), is_odd)) {
      return fail(Code::invalid_request, "\"files\" has ", quote(path), "; a name is a relative ",
                  "path of up to ", kLongestPath, " bytes, with no \".\" or \"..\" in it");
    }
    if (!files.insert(path).second) {
      return fail(Code::invalid_request, "\"files\" has ", quote(path),
                  ", which is given twice or is the code's own file");
    }
  }
  for (const std::string_view path : paths) {
    for (size_t slash = path.find('/'); slash != path.npos; slash = path.find('/', slash + 1)) {
      if (files.contains(path.substr(0, slash))) {
        return fail(Code::invalid_request, "\"files\" has ", quote(path), ", inside another file");
      }
    }
  }
  return {};
}

}  // namespace dsec
