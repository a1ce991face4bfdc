// Packs what a sandbox has changed as one layer.
#pragma once

#include "image/layer_bytes.h"
#include "image/sandbox_file.h"

namespace dsec::image {

// Nothing changes these folders meanwhile, but whoever made their content is hostile.
struct Changes {
  int upper = -1;            // overlayfs's upper folder, with redirect_dir=on and metacopy=off.
  int merged = -1;           // The sandbox's root. Read for renamed folders, and links in globs.
  uint32_t first_id = 0;     // The host's id for the sandbox's root, in owners and ACLs of both.
  std::vector<Layer> below;  // The lowest first. The new layer goes on these.
  // From make_folder_layer. The sandbox had it on top of `below`, and the new layer takes it in.
  std::optional<Layer> folders;
  // How many of the topmost of `below` are earlier changes, to be taken in under the same rules.
  size_t taken_in = 0;
  OpenRoot open_root;  // In place of the two descriptors, for a VM.
};

// A path with no wildcard is left out whole, even if a lower layer brought it. Of the others, the
// changes are left out, but deletions still count.
struct Omissions {
  bool traces = true;              // Shells' and interpreters' histories, and logs.
  std::vector<std::string> paths;  // Absolute globs; ** crosses folders. A folder goes whole.
};

// invalid_request, naming the first bad one.
Result<> check_globs(const std::vector<std::string>& globs);

// The layer is made in `scratch`. The time taken follows the change, not what lies below.
// `unmatched` gets those of the omissions' paths that matched no change and removed nothing.
Result<Layer> pack_changes(const Changes& changes, const Omissions& omissions,
                           const OpenLayer& open, int scratch, Meter& meter,
                           std::vector<std::string>* unmatched = nullptr);

}  // namespace dsec::image
