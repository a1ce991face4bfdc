#include "image/layer_builder.h"

#include "image/attributes.h"
#include "os/file.h"

namespace dsec::image {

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
  DSEC_TRY(writer, begin_layer(scratch_));
  writer_.emplace(std::move(writer));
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
  DSEC_TRY(layer, finish_layer(scratch_, *writer_, tree_.seal(), meter_));
  tree_.start_next_layer();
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
