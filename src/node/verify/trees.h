// The three trees that a verify compares: the agent's, the base, and the base under the hidden
// layers. Only what lies on the way is read, and no link is followed.
#pragma once

#include <set>

#include "image/layer_stack.h"
#include "image/sandbox_file.h"

namespace dsec::verify {

using image::StackPlace;

// Each list of layers is the lowest first.
struct TreeSources {
  image::OpenRoot open_root;  // The agent's upper folder and root, which stand still.
  uint32_t first_id = 0;      // The id of its root in those.
  std::vector<Layer> agent;
  std::vector<Layer> base;
  std::vector<Layer> hidden;
  image::OpenLayer open_layer;
};

// What the agent has at a path.
struct AgentFile {
  std::optional<image::SandboxFile> upper;
  std::optional<image::SandboxFile> merged;  // Only in a renamed folder.
  StackPlace below;                          // Empty where the upper folder hides it.
  bool hides_below = false;                  // It is a folder that was made anew or moved here.

  // Null if it is in a layer, or absent.
  const image::SandboxFile* live() const { return upper ? &*upper : merged ? &*merged : nullptr; }
  bool exists() const { return live() != nullptr || below.exists(); }
  bool is_folder() const { return live() ? S_ISDIR(live()->status().st_mode) : below.is_folder(); }
};

// Where a regular file's bytes can be found again, with no descriptor held.
struct Origin {
  std::optional<image::SandboxFile::Side> side;  // Nothing: in a layer.
  size_t layer = 0;
  uint64_t body_offset = 0;
  uint64_t body_size = 0;
  std::string identity;  // The same for all names of a file. Empty if it has one.
};

class Trees {
 public:
  explicit Trees(TreeSources sources);
  Trees(const Trees&) = delete;
  Trees& operator=(const Trees&) = delete;

  // Call it first.
  Result<AgentFile> open();
  const StackPlace& base_root() const { return base_root_; }
  const StackPlace& top_root() const { return top_root_; }

  Result<AgentFile> child(const AgentFile& folder, const std::string& path,
                          const std::string& name);
  Result<StackPlace> child(const StackPlace& folder, std::string_view name);

  // All names that the two may have differently. Layers that lie under both are not read.
  Result<std::set<std::string>> names_to_compare(const AgentFile& agent, const StackPlace& base);
  // Some may have been deleted by a higher layer.
  Result<std::set<std::string>> names_in(const StackPlace& folder);

  // Whether a hidden layer has it, or something under it.
  bool is_hidden(const StackPlace& top) const {
    return top.exists() && top.parts.front().layer >= first_hidden_;
  }

  // With the sandbox's own ids. The file must exist.
  Result<image::Inode> describe(const AgentFile& file, bool with_xattrs) const;
  static Origin origin_of(const AgentFile& file);
  static Origin origin_of(const StackPlace& file);
  Result<std::unique_ptr<image::FileContent>> read(const std::string& path,
                                                   const image::Inode& inode, const Origin& origin);

 private:
  Result<> add_names(std::span<const image::StackPart> parts, std::set<std::string>& names);
  Result<> enter_upper_folder(const AgentFile& parent, const std::string& path,
                              const std::string& name, AgentFile& folder);

  TreeSources sources_;
  std::vector<Layer> layers_;  // Those of the agent and the base once each, then the hidden ones.
  size_t first_hidden_;
  image::LayerStack stack_;
  std::vector<std::unique_ptr<image::LayerBytes>> bytes_;
  std::optional<image::SandboxFile> upper_root_;
  std::optional<image::SandboxFile> merged_root_;
  StackPlace base_root_;
  StackPlace top_root_;
  image::Budget budget_;
  image::Meter meter_{{}, {}};
};

// Holes count as zeros. The two are of one size.
Result<bool> same_bytes(image::FileContent& left, image::FileContent& right);

}  // namespace dsec::verify
