#include "agent/files/editor.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <array>

#include "agent/protocol/edits.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::agent {
namespace {

using protocol::Edit;

class EditReader {
 public:
  explicit EditReader(ByteSource& source) : source_(source) {}

  // Nothing at the end.
  Result<std::optional<Edit>> next() {
    DSEC_TRY(header, take(protocol::kEditHeaderSize));
    if (header.empty()) {
      return std::nullopt;
    }
    size_t size = 0;
    for (size_t byte = 0; byte < header.size(); ++byte) {
      size |= size_t{static_cast<uint8_t>(header[byte])} << (8 * byte);
    }
    const bool is_sound = header.size() == protocol::kEditHeaderSize;
    DSEC_TRY(fields, take(std::min(size, protocol::kLargestEdit)));
    Edit edit;
    if (!is_sound || fields.size() != size || !wire::decode_fields(fields, edit)) {
      return fail(Code::internal, "an edit is malformed");
    }
    return edit;
  }

 private:
  // Fewer only at the end. They are valid until the next call.
  Result<std::string_view> take(size_t count) {
    while (buffer_.size() - used_ < count) {
      buffer_.erase(0, std::exchange(used_, 0));
      const size_t held = buffer_.size();
      buffer_.resize(held + std::max<size_t>(count, 16 * kKiB));
      DSEC_TRY(more, source_.read(std::span(buffer_).subspan(held)));
      buffer_.resize(held + more);
      if (more == 0) {
        break;
      }
    }
    const std::string_view bytes = std::string_view(buffer_).substr(used_, count);
    used_ += bytes.size();
    return bytes;
  }

  ByteSource& source_;
  std::string buffer_;
  size_t used_ = 0;
};

std::array<timespec, 2> times_of(const Edit& edit) {
  const timespec time{static_cast<time_t>(edit.mtime_s), edit.mtime_ns};
  return {time, time};
}

Result<> set_attributes(int handle, const Edit& edit) {
  DSEC_SYS(fchown(handle, edit.uid, edit.gid), "set the owner");
  // It may have had these, or inherited them.
  fremovexattr(handle, "system.posix_acl_access");
  if (edit.action == Edit::Action::folder) {
    fremovexattr(handle, "system.posix_acl_default");
  }
  for (const auto& [name, value] : edit.xattrs) {
    DSEC_SYS(fsetxattr(handle, name.c_str(), value.data(), value.size(), 0), "set ", quote(name));
  }
  DSEC_SYS(fchmod(handle, edit.mode), "set the mode");
  DSEC_SYS(futimens(handle, times_of(edit).data()), "set the time");
  return {};
}

class Editor {
 public:
  explicit Editor(Fd root) { open_.push_back({std::move(root), {.action = Edit::Action::folder}}); }

  Result<> apply(Edit edit) {
    const bool is_named = edit.action != Edit::Action::bytes && edit.action != Edit::Action::finish;
    if (is_named && (edit.name.find('/') != std::string::npos || edit.name == "..")) {
      return fail(Code::internal, "an edit names more than a file");
    }
    if (auto done = carry_out(edit); !done) {
      std::string path;
      for (const Open& open : std::span(open_).subspan(1)) {
        path += cat('/', open.edit.name);
      }
      return fail_within(done.error(), quote(is_named ? cat(path, '/', edit.name) : path));
    }
    return {};
  }

 private:
  struct Open {
    Fd handle;
    Edit edit;  // Its attributes are set last, or what goes into a folder would inherit them.
  };

  int current() const { return open_.back().handle.get(); }

  // `make` is a system call that fails with EEXIST if the name is taken.
  template <class Make>
  Result<int> replace(const std::string& name, const Make& make) const {
    int made = make();
    if (made < 0 && errno == EEXIST) {
      DSEC_CHECK(remove_tree(current(), name));
      made = make();
    }
    DSEC_SYS(made, "make it");
    return made;
  }

  Result<> open_folder(Edit& edit) {
    constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    auto folder = open_at(current(), edit.name, kFlags);
    if (!folder) {
      DSEC_CHECK(folder.error().os_error == ENOENT || folder.error().os_error == ENOTDIR
                     ? ok()
                     : Failure(folder.error()));
      DSEC_CHECK(replace(edit.name, [&] { return mkdirat(current(), edit.name.c_str(), 0755); }));
      folder = open_at(current(), edit.name, kFlags);
    }
    return folder.map([&](Fd& handle) { open_.push_back({std::move(handle), std::move(edit)}); });
  }

  Result<> open_file(Edit& edit) {
    DSEC_TRY(number, replace(edit.name, [&] {
               return openat(current(), edit.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             0600);
             }));
    open_.push_back({Fd(number), std::move(edit)});
    return {};
  }

  Result<> finish() {
    if (open_.size() == 1) {
      return fail(Code::internal, "an edit leaves the root");
    }
    const Edit& edit = open_.back().edit;
    if (edit.action == Edit::Action::file) {
      DSEC_SYS(ftruncate(current(), static_cast<off_t>(edit.offset)), "set the size");
    }
    DSEC_CHECK(edit.has_attributes ? set_attributes(current(), edit) : ok());
    open_.pop_back();
    return {};
  }

  Result<> make_hard_link(const Edit& edit) const {
    const size_t slash = edit.text.rfind('/');
    const std::string parent = "." + edit.text.substr(0, slash);
    const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                       .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    const int root = open_.front().handle.get();
    DSEC_TRY(folder, own_fd(syscall(SYS_openat2, root, parent.c_str(), &how, sizeof how),
                            "find its other name"));
    const std::string first = edit.text.substr(slash + 1);
    DSEC_CHECK(replace(edit.name, [&] {
      return linkat(folder.get(), first.c_str(), current(), edit.name.c_str(), 0);
    }));
    return {};
  }

  Result<> make_link_or_fifo(const Edit& edit) const {
    const char* name = edit.name.c_str();
    const bool is_link = edit.action == Edit::Action::link;
    DSEC_CHECK(replace(edit.name, [&] {
      return is_link ? symlinkat(edit.text.c_str(), current(), name) : mkfifoat(current(), name, 0);
    }));
    DSEC_SYS(fchownat(current(), name, edit.uid, edit.gid, AT_SYMLINK_NOFOLLOW), "set the owner");
    DSEC_SYS(is_link ? 0 : fchmodat(current(), name, edit.mode, 0), "set the mode");
    DSEC_SYS(utimensat(current(), name, times_of(edit).data(), AT_SYMLINK_NOFOLLOW),
             "set the time");
    return {};
  }

  Result<> carry_out(Edit& edit) {
    switch (edit.action) {
      case Edit::Action::folder:
        return open_folder(edit);
      case Edit::Action::file:
        return open_file(edit);
      case Edit::Action::bytes:
        DSEC_SYS(lseek(current(), static_cast<off_t>(edit.offset), SEEK_SET), "seek");
        return write_all(current(), edit.text);
      case Edit::Action::finish:
        return finish();
      case Edit::Action::link:
      case Edit::Action::fifo:
        return make_link_or_fifo(edit);
      case Edit::Action::hard_link:
        return make_hard_link(edit);
      case Edit::Action::remove:
        return remove_tree(current(), edit.name);
    }
    return fail(Code::internal, "an edit is of an unknown kind");
  }

  std::vector<Open> open_;
};

}  // namespace

Result<> apply_edits(ByteSource& source, const std::string& root) {
  DSEC_TRY(folder, open_directory(AT_FDCWD, root));
  Editor editor(std::move(folder));
  EditReader reader(source);
  while (true) {
    DSEC_TRY(edit, reader.next());
    if (!edit) {
      return {};
    }
    DSEC_CHECK(editor.apply(std::move(*edit)));
  }
}

}  // namespace dsec::agent
