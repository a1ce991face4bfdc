// What an image is, and what it takes to import one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/result.h"

namespace dsec {

struct Layer {
  std::string digest;  // "sha256:" and the hash of the EROFS file.
  uint64_t size_bytes = 0;
  std::string index_digest;  // The same for its index; see layer_index.h.

  bool operator==(const Layer&) const = default;
};

struct Image {
  std::string name;
  std::string digest;
  std::vector<Layer> layers;     // The lowest first; at least one. A digest may repeat.
  std::vector<std::string> env;  // NAME=VALUE
  std::string workdir;
  std::string user;
  std::string source;
  int64_t created_at_ms = 0;
  bool loose = false;  // From `dsec layer import`: made with no knowledge of what it will lie on.
};

using ImagePtr = std::shared_ptr<const Image>;

struct ImportRequest {
  std::string source;
  std::string name;
  bool replace = false;
  std::string registry_auth;  // The text of a containers-auth.json; empty: the server's own.
  bool tls_verify = true;
  std::string at;     // Not empty: the source is a loose layer, to be placed here.
  std::string label;  // Not empty: what to call the source, whose path means nothing to anyone.
};

struct ImportProgress {
  std::string stage;  // For people: "downloading", "layer 3 of 12".
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;  // Zero if unknown.
};

using ProgressSink = std::function<void(const ImportProgress&)>;

// The image that dsec builds itself, and the source that means it.
constexpr std::string_view kBaseImageName = "base";
constexpr std::string_view kBaseImageSource = "builtin:base";

// Whether a reference starts with a registry host, as in "registry.example/team/task:1".
bool names_registry(std::string_view reference);

// Whether a source is read from this machine's files or Docker daemon.
bool is_local_source(std::string_view source);

}  // namespace dsec
