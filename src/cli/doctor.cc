// dsec doctor: what this machine supports, and how to fix the rest.
#include <cstdio>

#include "backend/container/checks.h"
#include "cli/config.h"

namespace dsec::cli {
namespace {

Check check_program(const char* name, const char* purpose) {
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : split(path == nullptr ? "" : path, ':')) {
    if (const std::string file = cat(folder, "/", name); access(file.c_str(), X_OK) == 0) {
      return {name, Check::Verdict::ok, file};
    }
  }
  return {name, Check::Verdict::warning,
          cat("not found; ", purpose, " needs it: apt-get install ", name)};
}

}  // namespace

int doctor(const ServeOptions& options) {
  const auto config = load_config(options);
  if (!config) {
    return report_failure(Failure(config.error()));
  }
  std::vector<Check> checks = check_container_support(config->node.state_directory);
  checks.push_back(check_program("skopeo", "import from a registry or Docker"));
  checks.push_back(check_program("mmdebstrap", "building the base image"));

  constexpr const char* kVerdicts[] = {"ok", "warning", "FAILED"};
  bool usable = true;
  for (const Check& check : checks) {
    std::printf("%-8s %-16s %s\n", kVerdicts[static_cast<size_t>(check.verdict)],
                check.name.c_str(), check.detail.c_str());
    usable = usable && check.verdict != Check::Verdict::failed;
  }
  std::puts(usable ? "\nContainers can run here."
                   : "\nContainers cannot run here until that is fixed.");
  return usable ? 0 : 1;
}

}  // namespace dsec::cli
