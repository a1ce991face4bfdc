#include "cache/fuse_files.h"

#include <linux/fuse.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "os/file.h"

namespace dsec::cache {
namespace {

constexpr uint64_t kForever = UINT32_MAX;

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

fuse_attr attributes_of(uint64_t inode, uint32_t mode, uint64_t size) {
  return {.ino = inode, .size = size, .blocks = size / 512, .mode = mode, .nlink = 1};
}

// Asynchronous direct reads succeed or fail whole. Any other kind can end short, and EROFS then
// fills the rest of its pages with zeros.
fuse_init_out settings_for(const fuse_init_in& offer) {
  return {.major = FUSE_KERNEL_VERSION,
          .minor = FUSE_KERNEL_MINOR_VERSION,
          .max_readahead = 0,
          .flags = offer.flags & (FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_MAX_PAGES),
          .max_background = kMostReads,
          .congestion_threshold = kMostReads,
          .max_write = 4096,
          .max_pages = 256};
}

// EROFS, and a guest, cache file data themselves. A VM that maps a layer asks for the page cache
// with O_NOATIME, since each new mapping of a direct file would empty it.
fuse_open_out open_as(uint32_t flags) {
  const uint32_t direct = (flags & O_NOATIME) != 0 ? 0 : FOPEN_DIRECT_IO;
  return {.open_flags = direct | FOPEN_KEEP_CACHE | FOPEN_NOFLUSH};
}

}  // namespace

Result<FuseMount> mount_fuse() {
  auto device = open_at(AT_FDCWD, "/dev/fuse", O_RDWR);
  if (!device) {
    return fail(Code::unsupported, "a shared store needs FUSE: ", device.error().message,
                "; load the fuse module, or give the server's container /dev/fuse");
  }
  DSEC_TRY(context, own_fd(fsopen("fuse", FSOPEN_CLOEXEC), "open the FUSE file system"));
  const std::pair<const char*, std::string> options[] = {
      {"source", "dsec-cache"}, {"fd", cat(device->get())}, {"rootmode", "40500"},
      {"user_id", "0"},         {"group_id", "0"},
  };
  for (const auto& [name, value] : options) {
    DSEC_SYS(fsconfig(context.get(), FSCONFIG_SET_STRING, name, value.c_str(), 0), "set ", name);
  }
  // Reads come from sandboxes' processes, through EROFS. Only root can reach the mount itself.
  DSEC_SYS(fsconfig(context.get(), FSCONFIG_SET_FLAG, "allow_other", nullptr, 0), "allow_other");
  DSEC_SYS(fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "set up FUSE");
  constexpr unsigned kAttributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
  DSEC_TRY(root, own_fd(fsmount(context.get(), FSMOUNT_CLOEXEC, kAttributes), "mount FUSE"));
  return FuseMount{std::move(*device), std::move(root)};
}

Result<Fd> clone_fuse_device(int device) {
  DSEC_TRY(clone, open_at(AT_FDCWD, "/dev/fuse", O_RDWR));
  DSEC_SYS(ioctl(clone.get(), FUSE_DEV_IOC_CLONE, &device), "clone the FUSE device");
  return std::move(clone);
}

bool resend_fuse_requests(int device) {
  constexpr int32_t kNotifyResend = 7;
  const fuse_out_header notice{sizeof notice, kNotifyResend, 0};
  return write(device, &notice, sizeof notice) == sizeof notice;
}

struct FuseFiles::Request {
  fuse_in_header header{};
  std::string_view body;

  template <class Arguments>
  Arguments as() const {
    Arguments arguments{};
    body.copy(reinterpret_cast<char*>(&arguments), sizeof arguments);
    return arguments;
  }
};

void FuseFiles::serve() {
  std::string buffer(2 * FUSE_MIN_READ_BUFFER, '\0');
  while (true) {
    const ssize_t size = ::read(device_, buffer.data(), buffer.size());
    if (size < 0 && errno != EINTR && errno != EAGAIN && errno != ENOENT) {
      return;
    }
    Request request;
    if (size >= static_cast<ssize_t>(sizeof request.header)) {
      std::memcpy(&request.header, buffer.data(), sizeof request.header);
      request.body = std::string_view(buffer.data(), size).substr(sizeof request.header);
      handle(request);
    }
  }
}

void FuseFiles::handle(const Request& request) {
  const uint64_t unique = request.header.unique;
  switch (request.header.opcode) {
    case FUSE_INIT:
      return reply(unique, 0, bytes_of(settings_for(request.as<fuse_init_in>())));
    case FUSE_LOOKUP:
      return look_up(request);
    case FUSE_GETATTR:
      return get_attributes(request);
    case FUSE_OPEN:
      shelf_.note_open(request.header.nodeid, true);
      if (!shelf_.find(request.header.nodeid)) {
        return reply(unique, ENOENT);
      }
      return reply(unique, 0, bytes_of(open_as(request.as<fuse_open_in>().flags)));
    case FUSE_RELEASE:
      shelf_.note_open(request.header.nodeid, false);
      return reply(unique, 0);
    case FUSE_READ:
      return read(request);
    case FUSE_STATFS:
      return reply(unique, 0, bytes_of(fuse_statfs_out{{.bsize = 4096, .namelen = 255}}));
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
      return;  // These take no reply.
    default:
      return reply(unique, ENOSYS);
  }
}

void FuseFiles::look_up(const Request& request) {
  const auto id = parse_number<LayerId>(request.body.substr(0, request.body.find('\0')), 16);
  const LayerPtr layer = id ? shelf_.find(*id) : nullptr;
  if (!layer) {
    return reply(request.header.unique, ENOENT);
  }
  const fuse_entry_out entry{.nodeid = *id,
                             .entry_valid = kForever,
                             .attr_valid = kForever,
                             .attr = attributes_of(*id, S_IFREG | 0400, layer->layer.size_bytes)};
  reply(request.header.unique, 0, bytes_of(entry));
}

void FuseFiles::get_attributes(const Request& request) {
  const uint64_t inode = request.header.nodeid;
  fuse_attr_out answer{.attr_valid = kForever, .attr = attributes_of(inode, S_IFDIR | 0500, 0)};
  if (inode != FUSE_ROOT_ID) {
    const LayerPtr layer = shelf_.find(inode);
    if (!layer) {
      return reply(request.header.unique, ENOENT);
    }
    answer.attr = attributes_of(inode, S_IFREG | 0400, layer->layer.size_bytes);
  }
  reply(request.header.unique, 0, bytes_of(answer));
}

void FuseFiles::read(const Request& request) {
  const fuse_in_header& header = request.header;
  const auto arguments = request.as<fuse_read_in>();
  const LayerPtr layer = shelf_.find(header.nodeid);
  if (!layer) {
    return fail_read(header.unique, header.nodeid, header.pid,
                     "a layer's index has gone from the node's cache");
  }
  const uint64_t offset = std::min<uint64_t>(arguments.offset, layer->layer.size_bytes);
  const uint64_t size = std::min<uint64_t>(arguments.size, layer->layer.size_bytes - offset);
  if (size == 0) {
    return reply(header.unique, 0);
  }
  read_bytes_ += size;
  const Run run{offset / kChunkBytes, image::chunks_in(offset + size)};
  fetcher_.read(layer, run, header.pid,
                [this, header, offset, size](const Result<std::string_view>& bytes) {
                  if (bytes) {
                    reply(header.unique, 0, bytes->substr(offset % kChunkBytes, size));
                  } else {
                    fail_read(header.unique, header.nodeid, header.pid, bytes.error().message);
                  }
                });
  prefetcher_.note_read(layer, run);
}

void FuseFiles::fail_read(uint64_t unique, LayerId layer, uint32_t pid, const std::string& why) {
  ++failed_reads_;
  trouble_.note_failure(layer, reader_with(pid), why, Clock::now());
  reply(unique, EIO);
}

void FuseFiles::reply(uint64_t unique, int error, std::string_view body) const {
  fuse_out_header header{static_cast<uint32_t>(sizeof header + body.size()), -error, unique};
  const iovec parts[] = {{&header, sizeof header}, {const_cast<char*>(body.data()), body.size()}};
  std::ignore = writev(device_, parts, body.empty() ? 1 : 2);  // Fails if the kernel gave up.
}

}  // namespace dsec::cache
