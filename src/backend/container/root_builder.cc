#include "backend/container/root_builder.h"

#include <sched.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <ranges>
#include <thread>
#include <unordered_set>

#include "agent/runtime/furnishing.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/process.h"

namespace dsec::container {
namespace {

const std::string kSkeleton = "containers/skeleton-2";

thread_local std::string scratch;

bool same_file(const std::string& left, const std::string& right) {
  struct stat first{};
  struct stat second{};
  return stat(left.c_str(), &first) == 0 && stat(right.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// Ends any keeper that is half-made, or that holds a state directory since replaced.
Fd find_keeper(const std::string& state_directory, const CgroupTree& cgroups) {
  Fd found;
  for (const pid_t pid : cgroups.members(kKeeperCgroup)) {
    const std::string root = cat("/proc/", pid, "/root");
    if (!found && access(cat(root, protocol::kKeptScratch).c_str(), F_OK) == 0 &&
        same_file(cat(root, protocol::kKeptState), state_directory)) {
      found = open_at(AT_FDCWD, cat("/proc/", pid, "/ns/mnt"), O_RDONLY).value_or(Fd());
    } else if (const auto pidfd = open_pidfd(pid)) {
      signal_pidfd(pidfd->get(), SIGKILL);
    }
  }
  return found;
}

std::string mount_point_of(std::string_view layer) {
  return cat(protocol::kKeptLayers, "/", layer);
}

bool is_mount_point(const std::string& path) {
  struct statx status{};
  return statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

Result<> mount_layer(const LayerFile& layer, const std::string& target, bool loop_devices) {
  DSEC_TRY(file, open_at(layer.folder, layer.path, O_RDONLY));
  // A short file would mount without complaint, and give a command EIO later.
  const auto size = static_cast<uint64_t>(lseek(file.get(), 0, SEEK_END));
  if (size != layer.size_bytes) {
    return fail(Code::internal, "it has ", size, " bytes, not ", layer.size_bytes);
  }
  constexpr unsigned long kFlags = MS_RDONLY | MS_NODEV;
  if (!loop_devices) {
    // Without directio the data is cached twice. Worse, a read that is cut short, as by a kill,
    // leaves zeros in the pages that all sandboxes share.
    const auto direct =
        mount_new("erofs", cat("/proc/self/fd/", file.get()), target, kFlags, "directio");
    if (direct || (direct.error().os_error != ENOTBLK && direct.error().os_error != EINVAL)) {
      return direct;
    }
  }
  DSEC_TRY(loop, attach_read_only_loop(file.get()));
  return mount_new("erofs", loop.path, target, kFlags);
}

}  // namespace

std::vector<std::string_view> distinct_from_top(const std::vector<std::string>& layers) {
  std::unordered_set<std::string_view> seen;
  std::vector<std::string_view> distinct;
  for (const std::string& layer : layers | std::views::reverse) {
    if (seen.insert(layer).second) {
      distinct.emplace_back(layer);
    }
  }
  return distinct;
}

Result<std::unique_ptr<RootBuilder>> RootBuilder::open(const std::string& state_directory,
                                                       const CgroupTree& cgroups,
                                                       const AgentBinary& agent,
                                                       bool loop_devices) {
  DSEC_CHECK(agent::make_skeleton(cat(state_directory, "/", kSkeleton)));
  auto builder = std::make_unique<RootBuilder>();
  builder->loop_devices_ = loop_devices;
  builder->mount_namespace_ = find_keeper(state_directory, cgroups);
  if (!builder->mount_namespace_) {
    DSEC_TRY(membership, cgroups.open_membership(kKeeperCgroup));
    DSEC_CHECK(agent.start(membership, wire::encode(protocol::Keep{state_directory})));
    builder->mount_namespace_ = find_keeper(state_directory, cgroups);
  }
  if (!builder->mount_namespace_) {
    return fail(Code::internal, "the keeper of the layers' namespace ended as it started");
  }
  // A server killed in the middle of a build left its scratch mounts.
  Result<> swept;
  std::jthread([&] {
    swept = builder->prepare_thread().and_then([]() -> Result<> {
      DSEC_TRY(all, open_directory(AT_FDCWD, std::string(protocol::kKeptScratch)));
      return list_directory(all.get()).map([](const std::vector<std::string>& names) {
        for (const std::string& name : names) {
          umount2(cat(protocol::kKeptScratch, "/", name).c_str(), MNT_DETACH);
        }
      });
    });
  }).join();
  DSEC_CHECK(swept);
  return builder;
}

Result<> RootBuilder::prepare_thread() {
  if (!scratch.empty()) {
    return {};
  }
  static std::atomic<unsigned> threads = 0;
  DSEC_SYS(unshare(CLONE_FS), "give a thread its own root");
  DSEC_SYS(setns(mount_namespace_.get(), CLONE_NEWNS), "enter the layers' namespace");
  const std::string folder = cat(protocol::kKeptScratch, "/", threads++);
  DSEC_CHECK(make_directories(AT_FDCWD, folder + "/root", 0700));
  scratch = folder;
  return {};
}

Result<> RootBuilder::attach(const LayerFile& layer) {
  DSEC_CHECK(prepare_thread());
  const std::string target = mount_point_of(layer.name);
  const std::lock_guard lock(mutex_);
  if (is_mount_point(target)) {
    return {};
  }
  DSEC_CHECK(make_directories(AT_FDCWD, target, 0700));
  if (const auto done = mount_layer(layer, target, loop_devices_); !done) {
    rmdir(target.c_str());  // An empty folder must never pass for the layer.
    return fail(Code::internal, "layer ", layer.name, " cannot be mounted: ", done.error().message,
                "; import the image again, or see \"dsec doctor\"");
  }
  return {};
}

Result<KeptLayers> RootBuilder::keep_only(const std::set<std::string>& names) {
  DSEC_CHECK(prepare_thread());
  DSEC_TRY(folder, open_directory(AT_FDCWD, std::string(protocol::kKeptLayers)));
  DSEC_TRY(mounted, list_directory(folder.get()));
  KeptLayers kept;
  for (std::string& name : mounted) {
    if (names.contains(name)) {
      kept.staying.insert(std::move(name));
      continue;
    }
    const std::lock_guard lock(mutex_);
    umount2(mount_point_of(name).c_str(), MNT_DETACH);
    kept.removed += rmdir(mount_point_of(name).c_str()) == 0 ? 1 : 0;
  }
  return kept;
}

Result<Fd> RootBuilder::build(const InstanceSpec& spec, const std::string& folder,
                              int user_namespace) {
  DSEC_CHECK(prepare_thread());
  std::vector<std::string> layers = spec.layers;
  layers.push_back(kSkeleton);
  layers.insert(layers.end(), spec.changes.begin(), spec.changes.end());
  std::vector<std::string> sources;
  for (const std::string_view layer : distinct_from_top(layers)) {
    sources.push_back(layer == kSkeleton ? cat(protocol::kKeptState, "/", kSkeleton)
                                         : mount_point_of(layer));
  }

  // Before Linux 6.15 a lower layer must be attached somewhere. They all hang from one mount,
  // so one unmount drops them, and their short names fit the page that the options may fill.
  DSEC_CHECK(bind_mount(scratch, scratch));
  DSEC_SYS(chdir(scratch.c_str()), "enter ", scratch);
  std::string lower;
  for (size_t index = 0; index < sources.size(); ++index) {
    const std::string name = cat(index);
    mkdir(name.c_str(), 0700);
    DSEC_TRY(copy, clone_mount(sources[index]));
    DSEC_CHECK(map_mount_ids(copy.get(), user_namespace));
    DSEC_CHECK(attach_mount(copy.get(), AT_FDCWD, name));
    lower += cat(index == 0 ? "" : ":", name);
  }
  const std::string changes = cat(protocol::kKeptState, "/", folder);
  // The root's own mode and owner are the upper folder's.
  if (struct stat top{}; !spec.changes.empty()) {
    const std::string upper = changes + "/upper";
    DSEC_SYS(stat("0", &top), "stat the topmost layer");
    DSEC_SYS(chown(upper.c_str(), top.st_uid, top.st_gid), "give away /");
    DSEC_SYS(chmod(upper.c_str(), top.st_mode & ALLPERMS), "set the mode of /");
  }
  DSEC_CHECK(mount_new("overlay", "overlay", "root", MS_NODEV,
                       cat("lowerdir=", lower, ",upperdir=", changes, "/upper,workdir=", changes,
                           "/work,volatile,redirect_dir=on,metacopy=off,index=off,xino=off")));
  return clone_mount("root");
}

void RootBuilder::tidy() {
  if (!scratch.empty() && chdir("/") == 0) {
    umount2(scratch.c_str(), MNT_DETACH);
  }
}

}  // namespace dsec::container
