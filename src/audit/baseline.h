// A sandbox's files as its set-up left them, where they differ from its layers. Stored in wire
// form.
#pragma once

#include <algorithm>

#include "audit/rules.h"

namespace dsec::audit {

struct KeptFile {
  std::string path;
  std::string print;  // Of what matters in it. Empty: set-up deleted it.
  DSEC_WIRE(path, print)
};

// FNV-1a, which is the same in every build.
inline uint64_t hash_of_path(std::string_view path) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : path) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

struct Baseline {
  uint64_t version = 1;
  uint64_t begun_us = 0;          // Zero: there was no set-up.
  Rules rules;                    // Those of the create too.
  std::vector<KeptFile> files;    // By path.
  std::vector<uint64_t> folders;  // The hashes of their paths, in order.
  uint64_t own_layers = 0;        // Those that forks and rollbacks had put over its image by then.
  DSEC_WIRE(version, begun_us, rules, files, folders, own_layers)

  const KeptFile* find(std::string_view path) const {
    const auto found = std::ranges::lower_bound(files, path, {}, &KeptFile::path);
    return found != files.end() && found->path == path ? &*found : nullptr;
  }
};

}  // namespace dsec::audit
