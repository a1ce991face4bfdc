// Writes an image as an OCI archive, which skopeo, buildah, podman and Docker read.
#pragma once

#include "image/layer_bytes.h"
#include "image/meter.h"

namespace dsec::image {

// `file` is empty, and open for reading and writing.
Result<> write_oci_archive(const Image& image, const OpenLayer& open, int file, Meter& meter);

}  // namespace dsec::image
