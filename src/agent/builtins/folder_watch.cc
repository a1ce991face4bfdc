#include "agent/builtins/folder_watch.h"

#include <poll.h>
#include <sys/inotify.h>

#include "agent/builtins/describer.h"
#include "agent/files/inside.h"
#include "agent/files/single_file.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

constexpr size_t kMostHeld = 4 * kMiB;

constexpr std::pair<uint32_t, std::string_view> kChanges[] = {
    {IN_CREATE | IN_MOVED_TO, "create"}, {IN_MODIFY, "write"}, {IN_DELETE, "remove"},
    {IN_MOVED_FROM, "rename"},           {IN_ATTRIB, "chmod"},
};

class FolderWatch {
 public:
  FolderWatch(Fd events, std::string root, WatchOptions options)
      : events_(std::move(events)), root_(std::move(root)), options_(options) {}

  Result<> run() {
    DSEC_CHECK(add("", false));
    DSEC_CHECK(write_all(STDOUT_FILENO, "\n"));
    while (true) {
      pollfd sources[] = {{events_.get(), POLLIN}, {STDIN_FILENO, POLLIN}};
      poll(sources, options_.polled ? 2 : 1, -1);
      const bool is_asked = sources[1].revents != 0;
      DSEC_CHECK(take_events());
      if (char request = 0; is_asked && read(STDIN_FILENO, &request, 1) <= 0) {
        return fail(Code::invalid_request, "its input was closed");
      }
      if (is_asked || !options_.polled) {
        DSEC_CHECK(write_all(STDOUT_FILENO, std::exchange(held_, "") + (is_asked ? "\n" : "")));
      }
    }
  }

 private:
  // `prefix` is empty, or ends in a slash. What a new folder holds came before it was watched.
  Result<> add(const std::string& prefix, bool is_new) {
    constexpr uint32_t kWanted = IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB;
    const std::string path = cat(root_, '/', prefix);
    const int watch = inotify_add_watch(events_.get(), path.c_str(), kWanted | IN_ONLYDIR);
    if (watch < 0) {
      return prefix.empty() || errno == ENOSPC ? fail_errno("watch ", quote(path)) : ok();
    }
    prefixes_[watch] = prefix;
    const auto folder = open_inside(path, O_RDONLY | O_DIRECTORY);
    if (!options_.recursive || !folder) {
      return {};
    }
    for (const auto& name : list_directory(folder->get()).value_or(std::vector<std::string>())) {
      if (is_new && !name.starts_with(kDraftPrefix)) {
        note("create", prefix + name);
      }
      if (open_at(folder->get(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW)) {
        DSEC_CHECK(add(cat(prefix, name, '/'), is_new));
      }
    }
    return {};
  }

  Result<> take_events() {
    alignas(inotify_event) char buffer[16 * kKiB];
    ssize_t size = 0;
    while (held_.size() <= kMostHeld && (size = read(events_.get(), buffer, sizeof buffer)) > 0) {
      for (const char* next = buffer; next < buffer + size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(next);
        DSEC_CHECK(take(*event));
        next += sizeof *event + event->len;
      }
    }
    return held_.size() > kMostHeld && options_.polled ? too_many() : ok();
  }

  Result<> take(const inotify_event& event) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) {
      return too_many();
    }
    if ((event.mask & IN_IGNORED) != 0) {
      prefixes_.erase(event.wd);
    }
    if (event.len == 0) {
      return {};
    }
    // An upload is a draft that is renamed. It shows as the creation and writing of its file.
    if (std::string_view(event.name).starts_with(kDraftPrefix)) {
      draft_cookie_ = event.cookie;
      return {};
    }
    const std::string name = prefixes_[event.wd] + event.name;
    const bool is_upload = event.cookie != 0 && event.cookie == draft_cookie_;
    const uint32_t mask = event.mask | (is_upload ? IN_MODIFY : 0);
    for (const auto& [bits, change] : kChanges) {
      if ((mask & bits) != 0) {
        note(change, name);
      }
    }
    const bool is_new_folder = (mask & IN_ISDIR) != 0 && (mask & (IN_CREATE | IN_MOVED_TO)) != 0;
    return is_new_folder && options_.recursive ? add(name + '/', true) : ok();
  }

  void note(std::string_view change, const std::string& name) {
    const bool has_entry = options_.with_entries && change != "remove" && change != "rename";
    const std::string entry =
        has_entry ? describer_.describe(cat(root_, '/', name)).value_or("null") : "null";
    held_ += cat(R"({"change":")", change, R"(","name":)", json_string(name), R"(,"entry":)", entry,
                 "}\n");
  }

  static Result<> too_many() {
    return fail(Code::invalid_request, "changes came faster than they were read; watch again");
  }

  Fd events_;
  std::string root_;
  WatchOptions options_;
  Describer describer_;
  std::map<int, std::string> prefixes_;
  uint32_t draft_cookie_ = 0;
  std::string held_;
};

}  // namespace

Result<> watch_folder(const std::string& path, WatchOptions options) {
  DSEC_TRY(events, own_fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "start watching"));
  return FolderWatch(std::move(events), path == "/" ? "" : path, options).run();
}

}  // namespace dsec::agent
