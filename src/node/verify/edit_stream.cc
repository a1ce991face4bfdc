#include "node/verify/edit_stream.h"

#include "os/tree.h"

namespace dsec::verify {
namespace {

using protocol::Edit;

constexpr size_t kPieceBytes = kMiB;
constexpr size_t kHoleBytes = 4 * kKiB;

Edit edit_for(const std::string& name, const Planned& planned) {
  const image::Inode& inode = planned.inode;
  Edit edit{.name = name,
            .text = inode.target,
            .offset = inode.size,
            .has_attributes = planned.action != Planned::Action::pass,
            .mode = inode.mode & ALLPERMS,
            .uid = inode.uid,
            .gid = inode.gid,
            .mtime_s = static_cast<uint64_t>(inode.mtime.tv_sec),
            .mtime_ns = static_cast<uint32_t>(inode.mtime.tv_nsec)};
  for (const auto& [xattr, value] : inode.xattrs) {
    edit.xattrs.push_back({xattr, value});
  }
  if (planned.action == Planned::Action::remove) {
    edit.action = Edit::Action::remove;
  } else if (S_ISDIR(inode.mode)) {
    edit.action = Edit::Action::folder;
  } else if (S_ISREG(inode.mode)) {
    edit.action = Edit::Action::file;
  } else {
    edit.action = S_ISLNK(inode.mode) ? Edit::Action::link : Edit::Action::fifo;
  }
  return edit;
}

}  // namespace

EditStream::EditStream(Trees& trees, const Planned& root, uint64_t most_bytes)
    : trees_(trees), most_bytes_(most_bytes), folders_{{"", &root, root.children.begin()}} {}

Result<std::string> EditStream::next_piece() {
  while (!has_ended() && piece_.size() < kPieceBytes) {
    if (auto added = content_ ? add_next_bytes() : add_next_entry(); !added) {
      return fail_within(added.error(), "keep ", quote(path_));
    }
  }
  return std::exchange(piece_, {});
}

// Reading is bounded too, since a short run of data is read with the hole that follows it.
Result<> EditStream::charge(uint64_t bytes) {
  charged_ += bytes;
  if (charged_ > most_bytes_ || read_ > 2 * most_bytes_ + kGiB) {
    return fail(Code::too_large, "the kept changes are larger than the sandbox's disk_limit_mb, ",
                most_bytes_ / kMiB, "; keep less, or raise that");
  }
  return {};
}

Result<> EditStream::add_next_entry() {
  Folder& folder = folders_.back();
  if (folder.next == folder.planned->children.end()) {
    folders_.pop_back();
    if (!folders_.empty()) {
      append_edit(piece_, Edit());
    }
    return {};
  }
  const auto& [name, planned] = *folder.next++;
  path_ = cat(folder.path, '/', name);
  DSEC_CHECK(charge(planned.action == Planned::Action::take ? kInodeCost : 0));
  Edit edit = edit_for(name, planned);
  if (edit.action == Edit::Action::file) {
    return begin_file(std::move(edit), planned);
  }
  append_edit(piece_, edit);
  if (edit.action == Edit::Action::folder) {
    folders_.push_back({path_, &planned, planned.children.begin()});
  }
  return {};
}

Result<> EditStream::begin_file(Edit edit, const Planned& file) {
  if (!file.origin.identity.empty()) {
    if (const auto [first, is_new] = first_names_.emplace(file.origin.identity, path_); !is_new) {
      append_edit(piece_, Edit{Edit::Action::hard_link, edit.name, first->second});
      return {};
    }
  }
  append_edit(piece_, edit);
  if (file.action == Planned::Action::hidden || file.inode.size == 0) {
    for (size_t offset = 0; offset < file.text.size(); offset += protocol::kLargestChunk) {
      add_bytes(offset, file.text.substr(offset, protocol::kLargestChunk));
    }
    append_edit(piece_, Edit());
    return {};
  }
  DSEC_TRY(content, trees_.read(path_, file.inode, file.origin));
  content_ = std::move(content);
  return {};
}

void EditStream::add_bytes(uint64_t offset, std::string_view bytes) {
  append_edit(piece_, Edit{Edit::Action::bytes, "", std::string(bytes), offset});
}

// Blocks of zeros are left as holes.
Result<> EditStream::add_next_bytes() {
  DSEC_TRY(piece, content_->read());
  const std::string_view bytes = piece.bytes;
  if (bytes.empty()) {
    content_.reset();
    append_edit(piece_, Edit());
    return {};
  }
  read_ += bytes.size();
  const auto is_hole = [&](size_t at) {
    const std::string_view block = bytes.substr(at, kHoleBytes);
    return block[0] == '\0' && block.starts_with(block.substr(1));
  };
  uint64_t sent = 0;
  for (size_t start = 0; start < bytes.size();) {
    size_t end = start;
    while (end < bytes.size() && end - start < protocol::kLargestChunk && !is_hole(end)) {
      end = std::min(end + kHoleBytes, bytes.size());
    }
    if (end > start) {
      add_bytes(piece.offset + start, bytes.substr(start, end - start));
    }
    sent += end - start;
    start = end > start ? end : start + kHoleBytes;
  }
  return charge(sent);
}

}  // namespace dsec::verify
