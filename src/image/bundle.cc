#include "image/bundle.h"

#include <filesystem>

#include "image/bounds.h"
#include "image/decompress.h"
#include "image/reference.h"
#include "image/tar_reader.h"
#include "os/file.h"

namespace dsec::image {
namespace {

std::string normal_name(const std::filesystem::path& path) {
  return ("/" / path).lexically_normal().relative_path();
}

Result<Slice> decompress(const Slice& packed, int scratch, Meter& meter) {
  meter.begin("decompressing", packed.size);
  DSEC_TRY(file, open_at(scratch, "archive.tar", O_RDWR | O_CREAT | O_EXCL, 0600));
  Slice plain{std::move(file)};
  SliceStream input(packed, meter);
  DecompressedStream stream(input, meter);
  while (true) {
    DSEC_TRY(piece, stream.read());
    if (piece.empty()) {
      return plain;
    }
    DSEC_CHECK(write_all(plain.file.get(), piece));
    plain.size += piece.size();
  }
}

bool belongs_in_saved_image(std::string_view name) {
  const std::string_view top = split(name, '/')[0];
  const std::string_view stem = split(top, '.')[0];
  return top.empty() || top == "blobs" || top == "oci-layout" || top == "index.json" ||
         top == "manifest.json" || top == "repositories" || is_digest(stem) ||
         is_digest(cat("sha256:", stem));
}

}  // namespace

Result<Bundle> Bundle::from_folder(const std::string& path) {
  auto folder = open_directory(AT_FDCWD, path);
  if (!folder) {
    return fail(Code::invalid_request, "cannot open the folder ", quote(path), ": ",
                std::strerror(folder.error().os_error));
  }
  Bundle bundle;
  bundle.file_ = std::move(*folder);
  return bundle;
}

Result<Bundle> Bundle::from_archive(const std::string& path, int scratch, Meter& meter) {
  DSEC_TRY(tar, open_slice(AT_FDCWD, path));
  DSEC_TRY(compressed, is_compressed(tar));
  if (compressed) {
    DSEC_TRY(plain, decompress(tar, scratch, meter));
    tar = std::move(plain);
  }
  Bundle bundle;
  auto& members = bundle.members_.emplace();
  TarReader reader(tar);
  for (size_t count = 0; count <= kMaxArchiveMembers; ++count) {
    DSEC_TRY(entry, reader.next());
    if (!entry) {
      bundle.file_ = std::move(tar.file);
      return bundle;
    }
    const std::string link = entry->hard_link.value_or(entry->inode.target);
    if (entry->path.size() > kMaxNameBytes || link.size() > kMaxNameBytes) {
      continue;  // No manifest names such a file.
    }
    const std::filesystem::path name = normal_name(entry->path);
    if (!link.empty()) {
      members[name] = {
          .link = normal_name(entry->hard_link ? link : (name.parent_path() / link).string())};
    } else if (S_ISREG(entry->inode.mode)) {
      members[name] = {reader.position(), entry->inode.size};
    }
  }
  return fail(Code::too_large, "the archive has more than ", kMaxArchiveMembers, " members");
}

bool Bundle::has(const std::string& name) const {
  return members_ ? members_->contains(name) : faccessat(file_.get(), name.c_str(), F_OK, 0) == 0;
}

Result<Slice> Bundle::open(const std::string& name) const {
  if (!members_) {
    return open_slice(file_.get(), normal_name(name));
  }
  auto found = members_->find(normal_name(name));
  for (size_t hops = 0; found != members_->end() && hops < kMaxLinkHops; ++hops) {
    const Member& member = found->second;
    if (member.link.empty()) {
      DSEC_TRY(file, own_fd(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"));
      return Slice{std::move(file), member.offset, member.size};
    }
    found = members_->find(member.link);
  }
  return fail(Code::invalid_request, "the archive has no file ", quote(name));
}

Result<bool> is_saved_image(const Slice& tar, Meter& meter) {
  SliceStream input(tar, meter);
  DecompressedStream stream(input, meter);
  TarReader reader(stream, TarReader::EndMark::required);
  bool has_blob = false;
  bool has_index = false;
  while (!has_blob || !has_index) {
    DSEC_TRY(entry, reader.next());
    if (!entry || !belongs_in_saved_image(normal_name(entry->path))) {
      return false;
    }
    const std::string name = normal_name(entry->path);
    has_index = has_index || name == "oci-layout" || name == "manifest.json";
    has_blob = has_blob || name.size() >= 64;  // Named by a digest.
  }
  return true;
}

}  // namespace dsec::image
