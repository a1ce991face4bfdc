// Shows the cache's layers to the kernel as read-only files, over the FUSE protocol.
//
// It keeps no state of its own, so a new process can take over a connection in use. libfuse
// cannot: its sessions begin with the kernel's first request.
#pragma once

#include "cache/prefetcher.h"

namespace dsec::cache {

struct FuseMount {
  Fd device;  // The connection lasts while this, or a clone of it, is open.
  Fd root;    // Attached nowhere.
};

Result<FuseMount> mount_fuse();

// Closing a clone fails the requests that were read from it, and no others.
Result<Fd> clone_fuse_device(int device);

// Has the kernel send again what was read and not answered. Linux 6.9 and later can.
bool resend_fuse_requests(int device);

class FuseFiles {
 public:
  FuseFiles(int device, Shelf& shelf, Fetcher& fetcher, Prefetcher& prefetcher, TroubleLog& trouble)
      : device_(device),
        shelf_(shelf),
        fetcher_(fetcher),
        prefetcher_(prefetcher),
        trouble_(trouble) {}

  // Until the connection ends. Many threads may serve at once.
  void serve();

  uint64_t read_bytes() const { return read_bytes_; }
  uint64_t failed_reads() const { return failed_reads_; }

 private:
  struct Request;

  void handle(const Request& request);
  void look_up(const Request& request);
  void get_attributes(const Request& request);
  void read(const Request& request);
  void fail_read(uint64_t unique, LayerId layer, uint32_t pid, const std::string& why);
  void reply(uint64_t unique, int error, std::string_view body = {}) const;

  int device_;
  Shelf& shelf_;
  Fetcher& fetcher_;
  Prefetcher& prefetcher_;
  TroubleLog& trouble_;
  std::atomic<uint64_t> read_bytes_ = 0;
  std::atomic<uint64_t> failed_reads_ = 0;
};

}  // namespace dsec::cache
