// dsec store check: whether a folder or a bucket behaves as dsec needs, and how fast it is.
#pragma once

#include <optional>
#include <string>

namespace dsec::cli {

struct StoreCheckOptions {
  std::string location;
  std::optional<std::string> second;  // Another mount of the same store.
  std::optional<std::string> config;  // A server's, for its S3 settings.
  bool json = false;
};

// Gives the exit status.
int store_check(const StoreCheckOptions& options);

}  // namespace dsec::cli
