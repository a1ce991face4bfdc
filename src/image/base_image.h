// Builds the `base` image's root with mmdebstrap, by the recipe in base_image.sh.
#pragma once

#include "image/meter.h"

namespace dsec::image {

// The tar that a build leaves in the scratch folder.
constexpr const char* kBaseRootFile = "rootfs.tar";

Result<> build_base_root(int scratch, Meter& meter);

}  // namespace dsec::image
