#include "backend/vm/guest_files.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "agent/protocol/guest.h"
#include "image/layer_tree.h"

namespace dsec::vm {
namespace {

using image::SandboxFile;

Failure refused(std::string_view why) {
  return fail(Code::invalid_request, "the guest did not give its files: ", why);
}

class Guest {
 public:
  Guest(Fd socket, uint64_t most_bytes)
      : socket_(std::move(socket)), bytes_left_(2 * most_bytes + kGiB) {}

  template <class Answer, class Request>
  Result<Answer> ask(const Request& request) {
    DSEC_TRY(frame, exchange(wire::encode(request)));
    auto answer = protocol::decode_answer<Answer>(frame);
    return answer ? std::move(answer) : refused(quote(answer.error().message));
  }

 private:
  // A request is short and the last has been answered, so the socket has room.
  Result<wire::Frame> exchange(std::string_view request) {
    if (!std::cmp_equal(send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL),
                        request.size())) {
      return refused("it has ended");
    }
    // It takes up one of the node's few packers, so it must keep a pace: 50 answers or 1 MB a
    // second.
    due_ += 20ms;
    const Deadline deadline = std::min(due_, latest_);
    while (true) {
      auto frame = decoder_.next();
      if (!frame) {
        return refused(frame.error().message);
      }
      if (*frame) {
        return std::move(**frame);
      }
      pollfd readable{socket_.get(), POLLIN, 0};
      const auto left = std::max<int64_t>((deadline - Clock::now()) / 1ms, 0);
      if (left == 0 || poll(&readable, 1, static_cast<int>(left)) == 0) {
        return refused("it took too long");
      }
      char buffer[64 * kKiB];
      const ssize_t count = read(socket_.get(), buffer, sizeof buffer);
      if (count == 0 || (count < 0 && errno != EAGAIN)) {
        return refused("it has ended");
      }
      const auto size = static_cast<size_t>(std::max<ssize_t>(count, 0));
      if (size > bytes_left_) {
        return refused("it sent more than its disks can hold");
      }
      bytes_left_ -= size;
      due_ += size * 1us;
      decoder_.feed({buffer, size});
    }
  }

  Fd socket_;
  wire::FrameDecoder decoder_{4 * kMiB};
  uint64_t bytes_left_;
  Deadline due_ = after(120s);
  Deadline latest_ = after(30min);
};

class GuestContent final : public image::FileContent {
 public:
  GuestContent(Guest& guest, const protocol::Place& place, const protocol::Found& found,
               image::Meter& meter)
      : guest_(guest), place_(place), size_(found.size), meter_(meter), bytes_(found.content) {}

  Result<image::Piece> read() override {
    if (offset_ == size_) {
      return image::Piece{};
    }
    uint64_t end = size_;
    if (offset_ > 0 || bytes_.size() != size_) {
      DSEC_TRY(part, guest_.ask<protocol::Part>(protocol::Fetch{place_, offset_}));
      bytes_ = std::move(part.bytes);
      end = bytes_.empty() ? size_ : part.next_offset;
    }
    if (end > size_ || end < offset_ + bytes_.size()) {
      return refused("a file changed while it was read");
    }
    offset_ = end;
    DSEC_CHECK(meter_.advance(bytes_.size()));
    return image::Piece{end - bytes_.size(), bytes_};
  }

 private:
  Guest& guest_;
  const protocol::Place& place_;
  uint64_t size_;
  image::Meter& meter_;
  uint64_t offset_ = 0;
  std::string bytes_;
};

Result<std::optional<SandboxFile>> look(const std::shared_ptr<Guest>& guest, protocol::Place place);

class GuestSource final : public SandboxFile::Source {
 public:
  GuestSource(std::shared_ptr<Guest> guest, protocol::Place place, protocol::Found found)
      : guest_(std::move(guest)), place_(std::move(place)), found_(std::move(found)) {}

  Result<std::optional<SandboxFile>> find(const std::string& path) const override {
    return look(guest_, {place_.merged, cat(place_.path, '/', path)});
  }

  Result<std::vector<std::string>> list(image::Budget& budget) const override {
    std::vector<std::string> names;
    for (uint64_t offset = 0;;) {
      DSEC_TRY(part, guest_->ask<protocol::Part>(protocol::Fetch{place_, offset}));
      if (part.bytes.empty()) {
        return names;
      }
      offset = part.next_offset;
      for (const std::string_view name : split(part.bytes, '\0')) {
        if (name.size() > image::kMaxNameBytes || name.find('/') != std::string_view::npos) {
          return refused("it listed a name that no file can have");
        }
        DSEC_CHECK(image::spend(budget, name.empty() ? 0 : 1, name.size() + 1));
        if (!name.empty() && name != "." && name != "..") {
          names.emplace_back(name);
        }
      }
    }
  }

  Result<std::string> target() const override { return found_.content; }

  Result<image::Xattrs> xattrs() const override {
    image::Xattrs all;
    for (const auto& [name, value] : found_.xattrs) {
      all[name] = value;
    }
    return all;
  }

  Result<std::unique_ptr<image::FileContent>> open(image::Meter& meter) const override {
    return std::make_unique<GuestContent>(*guest_, place_, found_, meter);
  }

 private:
  std::shared_ptr<Guest> guest_;
  protocol::Place place_;
  protocol::Found found_;
};

// What the writer of layers may assume of a file that the host's kernel described.
bool is_possible(const protocol::Found& found) {
  const auto is_name = [](const protocol::Attribute& xattr) {
    return xattr.name.size() <= image::kMaxNameBytes && xattr.name.find('\0') == std::string::npos;
  };
  const bool is_target = !found.content.empty() && found.content.size() <= image::kMaxPathBytes &&
                         found.content.find('\0') == std::string::npos;
  return found.mode <= UINT16_MAX && found.mtime_ns < 1'000'000'000 && found.size <= INT64_MAX &&
         (!S_ISLNK(found.mode) || is_target) && std::ranges::all_of(found.xattrs, is_name);
}

Result<std::optional<SandboxFile>> look(const std::shared_ptr<Guest>& guest,
                                        protocol::Place place) {
  DSEC_TRY(found, guest->ask<protocol::Found>(protocol::Look{place}));
  if (found.mode == 0) {
    return std::nullopt;
  }
  if (!is_possible(found)) {
    return refused("it described a file that cannot be");
  }
  struct stat status{};
  status.st_mode = found.mode;
  status.st_uid = found.uid;
  status.st_gid = found.gid;
  status.st_size = static_cast<off_t>(found.size);
  status.st_mtim = {static_cast<time_t>(found.mtime_s), found.mtime_ns};
  status.st_ctim = {static_cast<time_t>(found.ctime_s % (1ULL << 40)), found.ctime_ns};
  status.st_dev = found.device;
  status.st_ino = found.inode;
  status.st_nlink = found.links;
  const auto side = place.merged ? SandboxFile::Side::merged : SandboxFile::Side::upper;
  return SandboxFile(std::make_unique<GuestSource>(guest, std::move(place), std::move(found)), side,
                     status);
}

}  // namespace

image::OpenRoot guest_roots(Fd control, uint64_t most_bytes) {
  return [guest = std::make_shared<Guest>(std::move(control), most_bytes)](
             SandboxFile::Side side) -> Result<SandboxFile> {
    DSEC_TRY(root, look(guest, {side == SandboxFile::Side::merged, "."}));
    if (!root || !S_ISDIR(root->status().st_mode)) {
      return refused("it has no root");
    }
    return std::move(*root);
  };
}

}  // namespace dsec::vm
