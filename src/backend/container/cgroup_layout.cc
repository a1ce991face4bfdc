#include "backend/container/cgroup_layout.h"

#include <algorithm>

#include "os/counters.h"
#include "os/file.h"

namespace dsec::container {
namespace {

bool lists(std::string_view list, std::string_view word, char separator = ',') {
  const auto words = split(list, separator);
  return std::ranges::find(words, word) != words.end();
}

// Lines have the form "ID:CONTROLLERS:PATH", with no controllers for v2.
std::string own_cgroup(std::string_view memberships, std::string_view controller,
                       std::string_view mounted_root) {
  for (const std::string_view line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || !lists(fields[1], controller)) {
      continue;
    }
    std::string_view path = line.substr(fields[0].size() + fields[1].size() + 2);
    if (mounted_root != "/") {
      path = path.starts_with(mounted_root) ? path.substr(mounted_root.size()) : "";
    }
    return path == "/" ? "" : std::string(path);
  }
  return {};
}

}  // namespace

Result<std::vector<Hierarchy>> find_hierarchies(std::string_view mountinfo,
                                                std::string_view memberships) {
  std::vector<Hierarchy> found = {{.v2 = true, .memory = true, .cpu = true, .pids = true}};
  for (const std::string_view line : split(mountinfo, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT-POINT OPTIONS... - TYPE SOURCE SUPER-OPTIONS
    const auto fields = split(line, ' ');
    if (fields.size() < 10) {
      continue;
    }
    const std::string_view type = fields[fields.size() - 3];
    if (type == "cgroup2" && found[0].mount_point.empty()) {
      found[0].mount_point = fields[4];
      found[0].own_cgroup = own_cgroup(memberships, "", fields[3]);
    } else if (type == "cgroup") {
      const auto claim = [&](bool& unclaimed, std::string_view controller) {
        return lists(fields.back(), controller) && std::exchange(unclaimed, false);
      };
      Hierarchy v1{.mount_point = std::string(fields[4]),
                   .memory = claim(found[0].memory, "memory"),
                   .cpu = claim(found[0].cpu, "cpu"),
                   .pids = claim(found[0].pids, "pids")};
      if (v1.memory || v1.cpu || v1.pids) {
        const char* controller = v1.memory ? "memory" : v1.cpu ? "cpu" : "pids";
        v1.own_cgroup = own_cgroup(memberships, controller, fields[3]);
        found.push_back(std::move(v1));
      }
    }
  }
  if (found[0].mount_point.empty()) {
    return fail(Code::unsupported,
                "no cgroup2 file system is mounted, and timeouts need one even beside v1; run "
                "\"mkdir /sys/fs/cgroup/unified && mount -t cgroup2 none /sys/fs/cgroup/unified\"");
  }
  return found;
}

Result<std::vector<Hierarchy>> find_hierarchies() {
  DSEC_TRY(mountinfo, read_file(AT_FDCWD, "/proc/self/mountinfo"));
  DSEC_TRY(memberships, read_file(AT_FDCWD, "/proc/self/cgroup"));
  DSEC_TRY(found, find_hierarchies(mountinfo, memberships));
  const Hierarchy& v2 = found[0];
  DSEC_TRY(offered, read_file(AT_FDCWD, v2.mount_point + "/cgroup.controllers"));
  for (const auto& [needed, name] :
       {std::pair{v2.memory, "memory"}, std::pair{v2.cpu, "cpu"}, std::pair{v2.pids, "pids"}}) {
    if (needed && !lists(trim(offered), name, ' ')) {
      return fail(Code::unsupported, "the ", name,
                  " cgroup controller is in no mounted hierarchy; ",
                  "enable it on the kernel's command line (cgroup_enable=", name, ")");
    }
  }
  return std::move(found);
}

Result<> check_root_is_free(const Hierarchy& hierarchy) {
  const std::string& root = hierarchy.mount_point;
  const bool is_true_root = access((root + "/cgroup.type").c_str(), F_OK) < 0;
  if (!hierarchy.v2 || !hierarchy.memory || is_true_root || processes_in(AT_FDCWD, root).empty()) {
    return {};
  }
  return fail(Code::unsupported, "this container's top cgroup holds processes, so it cannot pass ",
              "controllers down; run: cd ", root, " && mkdir -p init && for pid in $(cat ",
              "cgroup.procs); do echo $pid > init/cgroup.procs; done");
}

std::string default_parent(const Hierarchy& hierarchy) {
  // systemd kills all under a service when it restarts. And in v2, a cgroup that holds a process,
  // as the server's own does, cannot pass controllers down.
  const bool in_service = hierarchy.own_cgroup.ends_with(".service");
  const bool passes_controllers =
      hierarchy.v2 && (hierarchy.memory || hierarchy.cpu || hierarchy.pids);
  return in_service || passes_controllers ? "" : hierarchy.own_cgroup;
}

}  // namespace dsec::container
