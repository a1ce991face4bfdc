// What a verify is asked, and what it answers. All of it is stored in wire form.
#pragma once

#include "agent/protocol/messages.h"

namespace dsec {

constexpr size_t kMostDropped = 1000;
constexpr size_t kMostCollectedBytes = 16 * kMiB;

struct PathText {
  std::string path;
  std::string text;
  DSEC_WIRE(path, text)
};

struct VerifyRequest {
  protocol::Run run;
  std::string base;  // Empty: the image and layers at create.
  std::vector<std::string> keep;
  std::vector<std::string> restore;
  std::vector<std::string> layers;
  std::vector<PathText> files;
  std::vector<std::string> collect;
  bool join_network = false;
  DSEC_WIRE(run, base, keep, restore, layers, files, collect, join_network)
};

struct Verified {
  protocol::Finished finished;
  std::vector<std::string> dropped;
  bool dropped_truncated = false;
  std::vector<PathText> collected;
  std::vector<PathText> uncollected;  // Each with the reason.
  std::string base_digest;
  DSEC_WIRE(finished, dropped, dropped_truncated, collected, uncollected, base_digest)
};

// invalid_request, naming the first path or glob that is wrong whatever the sandbox holds.
Result<> check_request(const VerifyRequest& request);

// The names in a path, without "" and ".".
std::vector<std::string_view> names_along(std::string_view path);

// /proc, /dev and /sys, by their names. They are mounts, and hold none of a sandbox's files.
bool is_kernel_folder(std::string_view name);

}  // namespace dsec
