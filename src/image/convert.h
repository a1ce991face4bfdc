// Reads an image from any source, and leaves its layers' files in a scratch folder.
#pragma once

#include "image/meter.h"
#include "image/reference.h"

namespace dsec::image {

// The result has only what a manifest holds.
Result<Image> convert(const Source& source, const ImportRequest& request, int scratch,
                      Meter& meter);

}  // namespace dsec::image
