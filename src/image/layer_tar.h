// Turns a finished layer back into an OCI layer: a tar with .wh. entries.
#pragma once

#include "image/blob_archive.h"
#include "image/layer_bytes.h"

namespace dsec::image {

// Files keep the order in which they lie in the layer, so importing the tar rebuilds that layer.
Result<ArchivedBlob> add_layer_tar(const Layer& layer, const OpenLayer& open, BlobArchive& archive,
                                   Meter& meter);

}  // namespace dsec::image
