// dsec doctor: what this machine supports, and how to fix the rest.
#include <cstdio>

#include "backend/container/checks.h"
#include "backend/fncall/cdi.h"
#include "cli/config.h"
#include "network/secrets.h"
#include "network/survey.h"
#include "network/url.h"
#include "os/file.h"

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

Check check_fuse(bool needed) {
  if (const auto device = open_at(AT_FDCWD, "/dev/fuse", O_RDWR); !device) {
    return {"FUSE", needed ? Check::Verdict::failed : Check::Verdict::warning,
            cat(device.error().message, "; --store needs it: modprobe fuse")};
  }
  return {"FUSE", Check::Verdict::ok, "/dev/fuse"};
}

std::vector<Check> check_network(const network::NetworkPolicy& policy) {
  std::vector<Check> checks = {{"network", Check::Verdict::ok, "/dev/net/tun"}};
  if (const auto device = open_at(AT_FDCWD, "/dev/net/tun", O_RDWR); !device) {
    checks[0] = {"network", Check::Verdict::warning,
                 cat(device.error().message, "; network rules need it: modprobe tun")};
  }
  if (geteuid() != 0) {
    return checks;  // The groups follow the settings of the server's user.
  }
  for (const auto& [name, configured] : policy.secrets) {
    if (const auto secret = network::read_secret(configured); !secret) {
      checks.push_back({"secret " + name, Check::Verdict::warning, secret.error().message});
    }
  }
  for (const auto& [name, group] : network::survey_node(policy).groups) {
    Check& check = checks.emplace_back("group " + name, Check::Verdict::ok);
    for (const std::string& host : group.hosts) {
      check.detail += cat(check.detail.empty() ? "" : ", ", host);
    }
    if (const auto mirror = network::Url::parse(group.mirror)) {
      check.detail += cat(check.detail.empty() ? "" : "; ", "mirror ", mirror->text());
    }
    if (check.detail.empty()) {
      check.verdict = Check::Verdict::warning;
      check.detail = cat("empty; install its tool on the node, or set network.groups.", name);
    }
  }
  return checks;
}

Check check_gpus(const std::vector<std::string>& cdi_dirs) {
  const auto [gpus, problems] = fncall::find_gpus(cdi_dirs);
  std::string detail = gpus.empty() ? "none; for GPU FnCalls: nvidia-ctk cdi generate" : "";
  for (const fncall::Gpu& gpu : gpus) {
    detail += cat(detail.empty() ? "" : ", ", gpu.names.front());
  }
  for (const std::string& problem : problems) {
    detail += cat("; left out: ", problem);
  }
  return {"GPUs", problems.empty() ? Check::Verdict::ok : Check::Verdict::warning, detail};
}

}  // namespace

int doctor(const ServeOptions& options) {
  const auto config = load_config(options);
  if (!config) {
    return report_failure(Failure(config.error()));
  }
  std::vector<Check> checks = check_container_support(config->node.state_directory);
  std::ranges::move(check_density(config->node.admission.max_sandboxes),
                    std::back_inserter(checks));
  checks.push_back(check_program("skopeo", "import from a registry or Docker"));
  checks.push_back(check_program("mmdebstrap", "building the base image"));
  checks.push_back(check_program("buildah", "\"dsec image build\""));
  checks.push_back(check_fuse(config->node.store.has_value()));
  // It asks pip, npm and apt, which is slow, and of no use where no sandbox can run.
  if (std::ranges::count(checks, Check::Verdict::failed, &Check::verdict) == 0) {
    std::ranges::move(check_network(config->node.network), std::back_inserter(checks));
  }
  checks.push_back(check_gpus(config->fncall.cdi_dirs));
  std::ranges::move(check_vm_support(config->node.state_directory, config->vm),
                    std::back_inserter(checks));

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
