// Turns the layers of one image, lowest first, into EROFS files named by digest.
#pragma once

#include "image/layer_file.h"

namespace dsec::image {

class LayerBuilder {
 public:
  LayerBuilder(int scratch, Meter& meter, Budget budget = {});
  LayerBuilder(const LayerBuilder&) = delete;
  LayerBuilder& operator=(const LayerBuilder&) = delete;

  // After a failure the builder is of no more use.
  Result<> add_layer(EntryReader& entries, Whiteouts whiteouts);

  // An image with no layers gets an empty one.
  Result<std::vector<Layer>> finish();

 private:
  Result<> open_layer();
  Result<> add_entry(Entry entry, FileContent& content, Whiteouts whiteouts);
  Result<> close_layer();
  Result<Placement> store(uint64_t size, FileContent& content);
  Result<Placement> copy_up(const Inode& inode);

  int scratch_;
  Meter& meter_;
  LayerTree tree_;
  std::optional<ErofsWriter> writer_;
  std::vector<Layer> layers_;
};

}  // namespace dsec::image
