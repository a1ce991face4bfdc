// The store's files. Layers go in before their manifest, and that before the name, each synced
// and renamed into place, so whatever a name leads to is whole.
#pragma once

#include "image/records.h"
#include "os/fd.h"

namespace dsec::image {

constexpr const char* kLayersFolder = "layers";

// A folder for one import's files, removed with all that is still in it.
class Scratch {
 public:
  Scratch(int parent, std::string name, Fd folder);
  Scratch(Scratch&&) = default;
  ~Scratch();

  int get() const { return folder_.get(); }

 private:
  int parent_;
  std::string name_;
  Fd folder_;
};

class StoreFolder {
 public:
  // Also frees what a killed import left behind.
  static Result<StoreFolder> open(const std::string& path);

  // Damaged names are logged and left out, so that importing them again repairs them.
  Result<std::vector<History>> load() const;

  Result<Scratch> make_scratch() const;

  // The slow part of publishing, which may run beside other calls.
  Result<> sync_layers(const Image& image, const Scratch& scratch) const;

  // One caller at a time for these two. The last image of `history` has its layers in `scratch`.
  Result<> publish(const History& history, const Scratch& scratch) const;
  Result<> forget(std::string_view name) const;

 private:
  Result<> clear_leftovers() const;
  Result<Image> read_manifest(const std::string& file) const;
  Result<History> read_history(const std::string& file) const;
  bool has_layer(const Layer& layer) const;

  Fd layers_;
  Fd manifests_;
  Fd names_;
  Fd scratch_;
};

}  // namespace dsec::image
