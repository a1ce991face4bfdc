// A node's images: names, manifests and EROFS layers in one directory.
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
};

struct ImportRequest {
  std::string source;
  std::string name;
  bool replace = false;
  std::string registry_auth;  // The text of a containers-auth.json; empty: the server's own.
  bool tls_verify = true;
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

// Any thread may call any method.
class ImageStore {
 public:
  // Also frees what a killed import left behind.
  static Result<std::unique_ptr<ImageStore>> open(const std::string& directory);
  virtual ~ImageStore() = default;

  // NAME or NAME@DIGEST. Answers from memory, and never waits for an import.
  virtual Result<std::shared_ptr<const Image>> find(std::string_view reference) const = 0;
  virtual std::vector<std::shared_ptr<const Image>> list() const = 0;

  // These block.
  virtual Result<std::shared_ptr<const Image>> import(const ImportRequest& request,
                                                      const ProgressSink& progress,
                                                      std::stop_token stop) = 0;
  // Forgets the name. Layers stay, since sandboxes may be using them.
  virtual Result<> remove(std::string_view name) = 0;

  // Where a layer's file is, relative to the store's directory.
  static std::string layer_path(const Layer& layer);
};

}  // namespace dsec
