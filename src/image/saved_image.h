// Finds an image's settings and layers in an OCI layout or in the output of `docker save`.
#pragma once

#include "image/bundle.h"

namespace dsec::image {

struct SavedLayer {
  std::string file;        // In the bundle.
  std::string digest;      // Of the file, if known;
  std::string tar_digest;  // else of its decompressed bytes.
};

struct SavedImage {
  Image settings;  // Only env, workdir and user.
  std::vector<SavedLayer> layers;
};

// This machine's, as OCI names it.
std::string_view host_architecture();

// `tag` may be empty if the bundle holds one image.
Result<SavedImage> read_oci_layout(const Bundle& bundle, const std::string& tag);
Result<SavedImage> read_docker_save(const Bundle& bundle, const std::string& tag);

}  // namespace dsec::image
