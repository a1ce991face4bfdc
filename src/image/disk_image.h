// A full VM's disk, as an image: each layer has one file, which lies on that of the layer below.
#pragma once

#include "image/layer_builder.h"

namespace dsec::image {

constexpr std::string_view kDiskFolder = "dsec-disk";
// In the image's environment.
constexpr std::string_view kDiskMark = "DSEC_IMAGE_KIND=disk";

bool is_disk(const Image& image);

struct DiskFile {
  uint32_t depth = 0;
  uint64_t virtual_bytes = 0;
  bool is_qcow2 = false;

  std::string name() const;
};

// From a file's size and its first bytes, of which it takes 512. Nothing if it is no disk; an
// error if it is one that cannot be used, as when it names another file.
Result<std::optional<DiskFile>> recognise_disk(std::string_view head, uint64_t size);

// Gives false if the file is no disk.
Result<bool> add_disk_layer(int file, uint64_t size, LayerBuilder& builder, Meter& meter);

// The lowest first. An image that has any other file is refused.
Result<std::vector<DiskFile>> list_disk_files(const std::vector<Layer>& layers,
                                              const OpenLayer& open);

}  // namespace dsec::image
