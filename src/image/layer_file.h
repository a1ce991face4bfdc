// Makes one layer's file in a scratch folder, where it ends up named by its digest.
#pragma once

#include "image/erofs_writer.h"
#include "image/layer_bytes.h"
#include "image/meter.h"

namespace dsec::image {

// The names, in a scratch folder, of a layer's file and of its compressed index.
std::string layer_file_name(const Layer& layer);
std::string index_file_name(const Layer& layer);

// Opens `made` in the scratch folder, and any other layer as `open` does.
OpenLayer or_in_scratch(OpenLayer open, const Layer& made, int scratch);

// One at a time in a scratch folder.
Result<ErofsWriter> begin_layer(int scratch);
Result<Layer> finish_layer(int scratch, ErofsWriter& writer, const Node& root, Meter& meter);

}  // namespace dsec::image
