#include "node/audit/canaries.h"

#include <linux/openat2.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "os/file.h"

namespace dsec {
namespace {

// Links count as they do inside, and lead nowhere else.
Fd open_inside(int root, const std::string& path, uint64_t flags) {
  const open_how how{.flags = flags | O_CLOEXEC,
                     .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV};
  return Fd(static_cast<int>(syscall(SYS_openat2, root, path.c_str(), &how, sizeof how)));
}

void gather_files(int root, const std::string& top, size_t most, OpenCanaries& opened) {
  std::vector<std::string> waiting{top};
  for (size_t seen = 0; !waiting.empty() && !opened.too_many; ++seen) {
    const std::string path = std::move(waiting.back());
    waiting.pop_back();
    Fd file = open_inside(root, path, O_PATH | (path == top ? 0 : O_NOFOLLOW));
    struct stat status{};
    if (!file || fstat(file.get(), &status) < 0) {
      continue;
    }
    opened.too_many = (S_ISREG(status.st_mode) && opened.files.size() == most) ||
                      seen + waiting.size() > 8 * Canaries::kMostFiles;
    if (S_ISREG(status.st_mode) && !opened.too_many) {
      opened.files.emplace_back(path, std::move(file));
    } else if (S_ISDIR(status.st_mode)) {
      const Fd folder = open_inside(root, path, O_RDONLY | O_DIRECTORY);
      for (const std::string& name :
           list_directory(folder.get()).value_or(std::vector<std::string>())) {
        waiting.push_back(cat(path, '/', name));
      }
    }
  }
}

}  // namespace

Result<OpenCanaries> Canaries::open(const Instance& instance, const std::vector<std::string>& paths,
                                    size_t most) {
  DSEC_TRY(files, instance.open_files());
  OpenCanaries opened;
  for (const std::string& path : paths) {
    const size_t before = opened.files.size();
    gather_files(files.root.get(), path, most, opened);
    if (opened.files.size() > before || opened.too_many) {
      opened.found.push_back(path);
    }
  }
  return opened;
}

Result<std::string> Canaries::identity() {
  if (!watcher_.inotify) {
    DSEC_TRY(watcher, backend_.open_file_watcher());
    watcher_ = std::move(watcher);
  }
  return watcher_.identity;
}

// Each watch fires once, so that no sandbox can fill the queue that all share.
Result<> Canaries::arm(const SandboxPtr& sandbox, const OpenCanaries& opened,
                       std::vector<Armed>& armed) {
  DSEC_CHECK(identity());
  for (const auto& [path, file] : opened.files) {
    const int number = inotify_add_watch(
        watcher_.inotify.get(), cat("/proc/self/fd/", file.get()).c_str(), IN_OPEN | IN_ONESHOT);
    if (number < 0) {
      return fail(Code::no_capacity, "canary ", quote(path),
                  " cannot be watched: ", std::strerror(errno),
                  "; raise fs.inotify.max_user_watches");
    }
    watches_[number] = {sandbox, path};
    armed.push_back({static_cast<uint32_t>(number), path});
  }
  return {};
}

void Canaries::adopt(const SandboxPtr& sandbox, const std::vector<Armed>& armed) {
  for (const auto& [number, path] : armed) {
    watches_[static_cast<int>(number)] = {sandbox, path};
  }
}

void Canaries::disarm(const std::vector<Armed>& armed) {
  for (const Armed& canary : armed) {
    if (watches_.erase(static_cast<int>(canary.number)) > 0) {
      inotify_rm_watch(watcher_.inotify.get(), static_cast<int>(canary.number));
    }
  }
  if (!armed.empty()) {
    collect();  // Each removal is an event too.
  }
}

void Canaries::collect() {
  alignas(inotify_event) char buffer[4096];
  ssize_t size = 0;
  while ((size = read(watcher_.inotify.get(), buffer, sizeof buffer)) > 0) {
    for (ssize_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(buffer + at);
      at += static_cast<ssize_t>(sizeof *event + event->len);
      if ((event->mask & IN_Q_OVERFLOW) != 0) {
        for (const auto& [number, canary] : watches_) {
          findings_.report(canary.first,
                           {audit::FindingKind::gap, "the kernel dropped some openings of canaries",
                            unix_micros(), 1, true});
        }
      }
      const auto fired = watches_.extract(event->wd);
      if (fired && (event->mask & IN_OPEN) != 0) {
        const auto& [sandbox, path] = fired.mapped();
        findings_.report(
            sandbox, {audit::FindingKind::canary_read, quote(path) + " was opened", unix_micros()});
      }
    }
  }
}

}  // namespace dsec
