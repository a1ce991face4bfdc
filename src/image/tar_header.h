// Encodes the headers of a POSIX tar archive.
#pragma once

#include "image/entry.h"

namespace dsec::image {

constexpr uint64_t kTarBlock = 512;

// One block, after a pax header if the entry has xattrs, long names or a time that needs one.
std::string tar_header(std::string_view path, const Inode& inode, std::string_view hard_link = {});

// The zeros that follow content of this size.
std::string_view tar_padding(uint64_t size);

}  // namespace dsec::image
