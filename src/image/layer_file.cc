#include "image/layer_file.h"

#include <cstdio>

#include "image/byte_stream.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::image {
namespace {

constexpr const char* kDraft = "layer.draft";

// A second pass, because the superblock comes first in the file and is known last.
Result<Layer> identify(Fd file, Meter& meter) {
  const off_t size = lseek(file.get(), 0, SEEK_END);
  DSEC_SYS(size, "measure a layer");
  const Slice slice{std::move(file), 0, static_cast<uint64_t>(size)};
  Meter unseen({}, {});
  const bool takes_a_while = slice.size > 32 * kMiB;
  if (takes_a_while) {
    meter.begin("computing the layer's digest", slice.size);
  }
  SliceStream stream(slice, takes_a_while ? meter : unseen);
  Sha256 hash;
  while (true) {
    DSEC_TRY(piece, stream.read());
    if (piece.empty()) {
      return Layer{"sha256:" + hash.finish(), slice.size};
    }
    hash.update(piece);
  }
}

}  // namespace

std::string layer_file_name(const Layer& layer) { return cat(hex_of(layer.digest), ".erofs"); }

Result<ErofsWriter> begin_layer(int scratch) {
  DSEC_TRY(file, open_at(scratch, kDraft, O_RDWR | O_CREAT | O_EXCL, 0400));
  return ErofsWriter(std::move(file));
}

Result<Layer> finish_layer(int scratch, ErofsWriter& writer, const Node& root, Meter& meter) {
  DSEC_TRY(file, writer.finish(root));
  DSEC_TRY(layer, identify(std::move(file), meter));
  DSEC_SYS(renameat(scratch, kDraft, scratch, layer_file_name(layer).c_str()), "name a layer");
  return layer;
}

}  // namespace dsec::image
