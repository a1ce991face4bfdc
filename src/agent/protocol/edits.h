// The content of a Transfer that has `edits` set: changes to a tree, depth first, from the root.
// Only a new sandbox is sent these, so both ends come from one build.
#pragma once

#include "agent/protocol/guest.h"

namespace dsec::protocol {

// Each edit is four bytes of length, little-endian, and then its fields.
constexpr size_t kEditHeaderSize = 4;
constexpr size_t kLargestEdit = 2 * kLargestChunk;

struct Edit {
  // All but `bytes` and `finish` act on `name` in the open folder, and replace whatever is there.
  enum class Action : uint8_t {
    folder,  // Opens it. One that is there stays.
    file,    // Opens it.
    bytes,   // For the open file, at `offset`.
    finish,  // Closes the open file, or else the open folder.
    link,
    hard_link,  // To the absolute path in `text`.
    fifo,
    remove,
  };

  Action action = Action::finish;
  std::string name;
  std::string text;
  uint64_t offset = 0;  // Of a file: its size.
  bool has_attributes = false;
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t mtime_s = 0;
  uint32_t mtime_ns = 0;
  std::vector<Attribute> xattrs;
  DSEC_WIRE(action, name, text, offset, has_attributes, mode, uid, gid, mtime_s, mtime_ns, xattrs)
};

inline void append_edit(std::string& stream, const Edit& edit) {
  const std::string fields = wire::encode_fields(edit);
  for (size_t byte = 0; byte < kEditHeaderSize; ++byte) {
    stream += static_cast<char>(fields.size() >> (8 * byte));
  }
  stream += fields;
}

}  // namespace dsec::protocol
