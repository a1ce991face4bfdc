// What an operator decides about FnCalls: languages, warm modules, GPUs and bounds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec {

// Commands run in the call's folder, where the code is in `file`.
struct Language {
  std::string file;
  std::vector<std::string> compile;
  std::vector<std::string> artefacts;  // Patterns for what `compile` makes and `run` needs.
  std::vector<std::string> check;      // With nothing to compile, a batch runs this first.
  std::vector<std::string> run;
  std::vector<std::string> aliases;
};

using Languages = std::map<std::string, Language>;

Languages built_in_languages();
unsigned usable_cores();

struct FnCallPolicy {
  unsigned max_running = usable_cores();
  unsigned max_queued = 10'000;
  uint64_t max_queued_bytes = kGiB;
  unsigned max_idle = 16 + 2 * usable_cores();
  double idle_s = 300;
  int64_t memory_limit_mb = 1024;
  int64_t compile_memory_limit_mb = 2048;
  double compile_timeout_s = 60;
  uint32_t pids_limit = 256;
  std::vector<std::string> preload = {"bisect",    "collections", "functools", "heapq",
                                      "itertools", "json",        "math",      "random",
                                      "re",        "string",      "typing"};
  std::vector<std::string> cdi_dirs = {"/etc/cdi", "/var/run/cdi"};
  unsigned max_gpu_sharers = 4;
  Languages languages = built_in_languages();
};

// What the types cannot say, such as that each language can be run.
Result<> check_policy(const FnCallPolicy& policy);

// By name or alias.
Result<const Language*> find_language(const Languages& languages, std::string_view name);

// Whether a fork of a waiting interpreter does what `run` would do with these variables set.
bool can_run_warm(const Language& language, const std::vector<std::string>& env);

// Fails unless all are plain relative paths, and none is the folder of another.
Result<> check_file_names(const std::vector<std::string_view>& paths);

}  // namespace dsec
