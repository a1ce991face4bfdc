#include "node/verify/trees.h"

#include <algorithm>
#include <ranges>

#include "image/attributes.h"
#include "image/erofs_writer.h"
#include "image/stored_layers.h"

namespace dsec::verify {
namespace {

using image::Inode;
using image::SandboxFile;
using image::StackPart;

std::vector<Layer> all_layers(const TreeSources& sources) {
  std::vector<Layer> layers = sources.agent;
  layers.insert(layers.end(), sources.base.begin(), sources.base.end());
  layers = image::distinct(layers);
  layers.insert(layers.end(), sources.hidden.begin(), sources.hidden.end());
  return layers;
}

// The rest are sockets, devices and whiteouts, which all count as absent.
std::optional<SandboxFile> if_ordinary(std::optional<SandboxFile> file) {
  const uint32_t mode = file ? file->status().st_mode : 0;
  const bool is_ordinary = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode);
  return is_ordinary ? std::move(file) : std::nullopt;
}

// Owns what its content refers to.
struct HeldContent final : image::FileContent {
  Result<image::Piece> read() override { return content->read(); }

  std::optional<SandboxFile> file;
  Inode inode;
  std::unique_ptr<image::FileContent> content;
};

// Moves on to the next byte that is not zero. There is none if the piece is left empty.
Result<> skip_zeros(image::FileContent& content, image::Piece& piece) {
  while (true) {
    if (const size_t zeros = piece.bytes.find_first_not_of('\0'); zeros != std::string::npos) {
      piece = {piece.offset + zeros, piece.bytes.substr(zeros)};
      return {};
    }
    DSEC_TRY(next, content.read());
    piece = next;
    if (piece.bytes.empty()) {
      return {};
    }
  }
}

}  // namespace

Trees::Trees(TreeSources sources)
    : sources_(std::move(sources)),
      layers_(all_layers(sources_)),
      first_hidden_(layers_.size() - sources_.hidden.size()),
      stack_(layers_, sources_.open_layer),
      bytes_(layers_.size()) {}

Result<AgentFile> Trees::open() {
  DSEC_TRY(all, stack_.root());
  const auto root_of = [&](const std::vector<Layer>& layers) {
    StackPlace root;
    for (const Layer& layer : layers | std::views::reverse) {
      const auto index = static_cast<size_t>(std::ranges::find(layers_, layer) - layers_.begin());
      root.parts.push_back(all.parts[layers_.size() - 1 - index]);
    }
    return root;
  };
  base_root_ = root_of(sources_.base);
  top_root_ = base_root_;
  top_root_.parts.insert(top_root_.parts.begin(), all.parts.begin(),
                         all.parts.begin() + std::ssize(sources_.hidden));
  DSEC_TRY(upper, sources_.open_root(SandboxFile::Side::upper));
  DSEC_TRY(merged, sources_.open_root(SandboxFile::Side::merged));
  DSEC_TRY(upper_again, sources_.open_root(SandboxFile::Side::upper));
  upper_root_ = std::move(upper);
  merged_root_ = std::move(merged);
  return AgentFile{.upper = std::move(upper_again), .below = root_of(sources_.agent)};
}

Result<StackPlace> Trees::child(const StackPlace& folder, std::string_view name) {
  return stack_.child(folder, name);
}

Result<> Trees::enter_upper_folder(const AgentFile& parent, const std::string& path,
                                   const std::string& name, AgentFile& folder) {
  DSEC_TRY(xattrs, folder.upper->xattrs());
  const bool renamed = xattrs.contains("trusted.overlay.redirect");
  folder.hides_below = renamed || image::is_opaque(xattrs);
  if (renamed || parent.merged) {
    DSEC_TRY(merged, merged_root_->find(path.substr(1)));
    if (merged && S_ISDIR(merged->status().st_mode)) {
      folder.merged = std::move(merged);
    }
  } else if (!folder.hides_below) {
    DSEC_TRY(below, child(parent.below, name));
    folder.below = below.is_folder() ? std::move(below) : StackPlace();
  }
  return {};
}

Result<AgentFile> Trees::child(const AgentFile& folder, const std::string& path,
                               const std::string& name) {
  AgentFile file;
  if (!folder.is_folder()) {
    return file;
  }
  DSEC_TRY(upper, folder.upper ? folder.upper->find(name) : std::nullopt);
  if (upper) {
    file.upper = if_ordinary(std::move(upper));
    DSEC_CHECK(file.is_folder() ? enter_upper_folder(folder, path, name, file) : ok());
  } else if (folder.merged) {
    DSEC_TRY(merged, folder.merged->find(name));
    file.merged = if_ordinary(std::move(merged));
  } else {
    DSEC_TRY(below, child(folder.below, name));
    file.below = std::move(below);
  }
  return file;
}

Result<> Trees::add_names(std::span<const StackPart> parts, std::set<std::string>& names) {
  for (const StackPart& part : parts) {
    DSEC_TRY(listed, stack_.list(part));
    for (image::StoredName& entry : listed) {
      DSEC_CHECK(image::spend(budget_, 1, entry.name.size()));
      names.insert(std::move(entry.name));
    }
  }
  return {};
}

Result<std::set<std::string>> Trees::names_in(const StackPlace& folder) {
  std::set<std::string> names;
  DSEC_CHECK(folder.is_folder() ? add_names(folder.parts, names) : ok());
  return names;
}

Result<std::set<std::string>> Trees::names_to_compare(const AgentFile& agent,
                                                      const StackPlace& base) {
  std::set<std::string> names;
  if (agent.is_folder() && agent.live() != nullptr) {
    DSEC_TRY(listed, (agent.merged ? *agent.merged : *agent.upper).list(budget_));
    names.insert(std::make_move_iterator(listed.begin()), std::make_move_iterator(listed.end()));
  }
  using Parts = std::span<const StackPart>;
  Parts ours = agent.below.is_folder() ? Parts(agent.below.parts) : Parts();
  Parts theirs = base.is_folder() ? Parts(base.parts) : Parts();
  while (!ours.empty() && !theirs.empty() && ours.back().layer == theirs.back().layer) {
    ours = ours.first(ours.size() - 1);
    theirs = theirs.first(theirs.size() - 1);
  }
  DSEC_CHECK(add_names(ours, names));
  DSEC_CHECK(add_names(theirs, names));
  return names;
}

Result<Inode> Trees::describe(const AgentFile& file, bool with_xattrs) const {
  const SandboxFile* live = file.live();
  if (live == nullptr) {
    return file.below.inode();
  }
  const struct stat& status = live->status();
  const uint32_t first_id = sources_.first_id;
  Inode inode{status.st_mode, image::sandbox_id(int64_t{status.st_uid} - first_id),
              image::sandbox_id(int64_t{status.st_gid} - first_id), status.st_mtim};
  if (S_ISREG(inode.mode)) {
    inode.size = static_cast<uint64_t>(status.st_size);
  } else if (S_ISLNK(inode.mode)) {
    DSEC_TRY(target, live->target());
    inode.target = std::move(target);
  }
  if (with_xattrs) {
    // An agent must not be able to fail its own verify with an attribute.
    const auto kept = live->xattrs().and_then(
        [&](const image::Xattrs& all) { return image::filter_xattrs(all, first_id); });
    if (!kept && traits(kept.error().code).platform_fault) {
      return Failure(kept.error());
    }
    inode.xattrs = kept.value_or(image::Xattrs());
  }
  return inode;
}

Origin Trees::origin_of(const StackPlace& file) {
  const auto& [layer, stored] = file.parts.front();
  const bool has_holes = stored.body_size > 0;
  const uint64_t place = has_holes ? stored.body_offset : stored.inode.placement.first_block;
  return {std::nullopt, layer, stored.body_offset, stored.body_size,
          stored.inode.size > 0 ? cat(layer, has_holes ? ':' : '.', place) : ""};
}

Origin Trees::origin_of(const AgentFile& file) {
  const SandboxFile* live = file.live();
  if (live == nullptr) {
    return origin_of(file.below);
  }
  const struct stat& status = live->status();
  Origin origin{live->side()};
  if (status.st_nlink > 1) {
    origin.identity = cat(file.upper ? 'u' : 'm', status.st_dev, ' ', status.st_ino);
  }
  return origin;
}

Result<std::unique_ptr<image::FileContent>> Trees::read(const std::string& path, const Inode& inode,
                                                        const Origin& origin) {
  auto held = std::make_unique<HeldContent>();
  if (origin.side) {
    const bool is_upper = origin.side == SandboxFile::Side::upper;
    DSEC_TRY(file, (is_upper ? *upper_root_ : *merged_root_).find(path.substr(1)));
    if (!file || !S_ISREG(file->status().st_mode)) {
      return fail(Code::invalid_request, "it changed while the sandbox stood still");
    }
    held->file = std::move(file);
    DSEC_TRY(content, held->file->open(meter_));
    held->content = std::move(content);
    return held;
  }
  auto& bytes = bytes_[origin.layer];
  if (!bytes) {
    DSEC_TRY(opened, sources_.open_layer(layers_[origin.layer]));
    bytes = std::move(opened);
  }
  const StackPart part{origin.layer, {inode, false, origin.body_offset, origin.body_size}};
  DSEC_TRY(chunks, stack_.chunks_of(part));
  held->inode = inode;
  held->inode.placement.chunks = std::move(chunks);
  const auto read_part = [layer = bytes.get()](uint64_t offset, uint64_t size) {
    std::string buffer(size, '\0');
    return layer->read(offset, buffer).map([&] { return std::move(buffer); });
  };
  held->content = std::make_unique<image::StoredContent>(read_part, held->inode);
  return held;
}

Result<bool> same_bytes(image::FileContent& left, image::FileContent& right) {
  image::Piece ours;
  image::Piece theirs;
  while (true) {
    DSEC_CHECK(skip_zeros(left, ours));
    DSEC_CHECK(skip_zeros(right, theirs));
    const size_t count = std::min(ours.bytes.size(), theirs.bytes.size());
    if (count == 0) {
      return ours.bytes.empty() && theirs.bytes.empty();
    }
    if (ours.offset != theirs.offset || !ours.bytes.starts_with(theirs.bytes.substr(0, count))) {
      return false;
    }
    ours = {ours.offset + count, ours.bytes.substr(count)};
    theirs = {theirs.offset + count, theirs.bytes.substr(count)};
  }
}

}  // namespace dsec::verify
