#include "agent/runtime/transfer.h"

#include "agent/files/editor.h"
#include "agent/files/folder.h"
#include "agent/files/single_file.h"
#include "agent/runtime/launch.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

class Helper final : public Activity {
 public:
  Helper(pid_t pid, Leaf leaf, Workload& workload)
      : pid_(pid), leaf_(std::move(leaf)), workload_(workload) {}

  void wait_on(Poller&) override {}
  void advance(const Poller&) override {}
  bool done() const override { return pid_ == 0; }

  bool on_exit(pid_t pid, int status) override {
    if (pid != pid_) {
      return false;
    }
    pid_ = 0;
    leaf_.take_usage();
    if (status != 0) {
      leaf_.spoil();
    }
    workload_.give_back(std::move(leaf_));
    return true;
  }

 private:
  pid_t pid_;
  Leaf leaf_;
  Workload& workload_;
};

// The content of a transfer, as frames on a blocking socket.
class Channel final : public ByteSource, public ByteSink {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  // Tells the server that the path is good, before the first byte moves.
  Result<> open() {
    return std::exchange(opened_, true) ? ok() : write_all(socket_, wire::encode(protocol::Done{}));
  }

  Result<size_t> read(std::span<char> buffer) override {
    DSEC_CHECK(open());
    if (left_ == 0 && !ended_) {
      char bytes[wire::kHeaderSize];
      DSEC_TRY(count, read_up_to(socket_, bytes, sizeof bytes));
      DSEC_TRY(header, wire::parse_header({bytes, count}, protocol::kLargestRequest));
      left_ = header.payload_size;
      ended_ = left_ == 0;
    }
    const size_t wanted = std::min(left_, buffer.size());
    DSEC_TRY(count, read_up_to(socket_, buffer.data(), wanted));
    if (count < wanted) {
      return fail(Code::internal, "the upload was cut off");
    }
    left_ -= count;
    return count;
  }

  Result<> write(std::string_view bytes) override {
    pending_ += bytes;
    return pending_.size() >= kCopySize ? flush() : ok();
  }

  Result<> finish_download() {
    DSEC_CHECK(flush());
    return send({});
  }

 private:
  Result<> flush() {
    DSEC_CHECK(open());
    for (size_t at = 0; at < pending_.size(); at += protocol::kLargestChunk) {
      DSEC_CHECK(send(std::string_view(pending_).substr(at, protocol::kLargestChunk)));
    }
    pending_.clear();
    return {};
  }

  Result<> send(std::string_view bytes) const {
    const auto type = static_cast<uint8_t>(protocol::Type::data);
    DSEC_CHECK(write_all(socket_, wire::frame_header(type, bytes.size())));
    return write_all(socket_, bytes);
  }

  int socket_;
  bool opened_ = false;
  bool ended_ = false;
  size_t left_ = 0;
  std::string pending_;
};

// What the sandbox's own files and limits cause is the caller's to hear, not a platform fault.
Error classify(Error error) {
  switch (error.os_error) {
    case 0:
    case EIO:
      break;
    case ENOENT:
      error.code = Code::not_found;
      break;
    case EACCES:
    case EPERM:
    case EROFS:
      error.code = Code::forbidden;
      break;
    case EFBIG:
    case ENOSPC:
    case EDQUOT:
      error.code = Code::disk_limit_exceeded;
      error.message += "; remove files, or raise disk_limit_mb";
      break;
    default:
      error.code = Code::invalid_request;
  }
  return error;
}

Result<> move_content(const protocol::Transfer& request, const std::string& path, int socket) {
  Channel channel(socket);
  if (!request.upload) {
    DSEC_CHECK(request.folder ? pack_folder(path, channel) : send_file(path, channel));
    return channel.finish_download();
  }
  const auto mode = request.has_mode ? std::optional<mode_t>(request.mode) : std::nullopt;
  if (request.edits) {
    DSEC_CHECK(apply_edits(channel, path));
  } else {
    DSEC_CHECK(request.folder ? unpack_folder(channel, path) : receive_file(channel, path, mode));
  }
  return write_all(socket, wire::encode(protocol::Done{}));
}

Result<> help(const protocol::Transfer& request, const User& user, int socket,
              const Workload& workload) {
  DSEC_SYS(fcntl(socket, F_SETFL, 0), "make the socket blocking");
  DSEC_CHECK(workload.confine());
  // Nothing of the agent's is left for a planted link to /proc/self/fd to reach.
  close_others({&socket, 1});
  DSEC_CHECK(become(user, workload.surroundings().owns_kernel));
  const std::string path = absolute_path(request.path, workload.surroundings());
  return move_content(request, path, socket);
}

}  // namespace

Result<std::unique_ptr<Activity>> start_transfer(const protocol::Transfer& request,
                                                 Connection& connection, Workload& workload) {
  DSEC_TRY(user, user_for(request.user, workload.surroundings()));
  DSEC_TRY(leaf, workload.take_leaf());
  const int socket = connection.socket().get();
  const auto pid = workload.start_in(leaf, false, [&] {
    if (const auto helped = help(request, user, socket, workload); !helped) {
      std::ignore = write_all(socket, wire::encode(protocol::failed(classify(helped.error()))));
    }
    _exit(0);
  });
  if (!pid) {
    workload.give_back(std::move(leaf));
    return Failure(pid.error());
  }
  connection.close();
  return std::make_unique<Helper>(*pid, std::move(leaf), workload);
}

}  // namespace dsec::agent
