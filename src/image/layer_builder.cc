#include "image/layer_builder.h"

#include <cstdio>

#include "image/attributes.h"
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

LayerBuilder::LayerBuilder(int scratch, Meter& meter, Budget budget)
    : scratch_(scratch),
      meter_(meter),
      tree_(budget, [this](const Inode& inode) { return copy_up(inode); }) {}

Result<> LayerBuilder::add_layer(EntryReader& entries, Whiteouts whiteouts) {
  DSEC_CHECK(open_layer());
  while (true) {
    DSEC_TRY(entry, entries.next());
    if (!entry) {
      return close_layer();
    }
    const std::string path = entry->path;
    if (auto added = add_entry(std::move(*entry), entries, whiteouts); !added) {
      return fail_within(added.error(), "entry ", quote(path));
    }
  }
}

Result<std::vector<Layer>> LayerBuilder::finish() {
  if (layers_.empty()) {
    DSEC_CHECK(open_layer());
    DSEC_CHECK(close_layer());
  }
  return layers_;
}

Result<> LayerBuilder::open_layer() {
  DSEC_TRY(file, open_at(scratch_, kDraft, O_RDWR | O_CREAT | O_EXCL, 0400));
  writer_.emplace(std::move(file));
  return {};
}

Result<> LayerBuilder::add_entry(Entry entry, FileContent& content, Whiteouts whiteouts) {
  Inode& inode = entry.inode;
  DSEC_TRY(xattrs, filter_xattrs(inode.xattrs));
  inode.xattrs = std::move(xattrs);
  if (S_ISREG(inode.mode)) {
    DSEC_TRY(placement, store(inode.size, content));
    inode.placement = std::move(placement);
  }
  return tree_.add(std::move(entry), whiteouts);
}

Result<> LayerBuilder::close_layer() {
  DSEC_TRY(file, writer_->finish(tree_.seal()));
  tree_.start_next_layer();
  DSEC_TRY(layer, identify(std::move(file), meter_));
  DSEC_SYS(renameat(scratch_, kDraft, scratch_, layer_file_name(layer).c_str()), "name a layer");
  layers_.push_back(std::move(layer));
  return {};
}

Result<Placement> LayerBuilder::store(uint64_t size, FileContent& content) {
  DSEC_TRY(placement, writer_->add_file(size, content));
  placement.layer = layers_.size();
  return std::move(placement);
}

Result<Placement> LayerBuilder::copy_up(const Inode& inode) {
  DSEC_CHECK(meter_.advance(0));
  DSEC_TRY(file, open_at(scratch_, layer_file_name(layers_.at(inode.placement.layer)), O_RDONLY));
  StoredContent content(file.get(), inode);
  return store(inode.size, content);
}

}  // namespace dsec::image
