#include "trajectory/content.h"

#include <algorithm>

#include "os/file.h"

namespace dsec::trajectory {
namespace {

Result<std::string> hash_of_file(int file) {
  DSEC_SYS(lseek(file, 0, SEEK_SET), "seek");
  std::string buffer(256 * kKiB, '\0');
  Sha256 hash;
  while (true) {
    DSEC_TRY(count, read_up_to(file, buffer.data(), buffer.size()));
    if (count == 0) {
      DSEC_SYS(lseek(file, 0, SEEK_SET), "seek");
      return hash.finish();
    }
    hash.update({buffer.data(), count});
  }
}

}  // namespace

Result<> ContentWriter::add(std::string_view piece) {
  hash_.update(piece);
  content_.size += piece.size();
  if (content_.kept) {
    content_.bytes += piece;
  }
  // A key may lie across two pieces.
  const size_t longest_key = std::max(secrets_.api_key.size(), secrets_.other.size());
  return content_.is_in_file() ? spill(longest_key) : ok();
}

Result<> ContentWriter::spill(size_t held_back) {
  if (!file_) {
    DSEC_CHECK(make_directories(directory_, path_.substr(0, path_.rfind('/')), 0700));
    unlinkat(directory_, path_.c_str(), 0);  // An earlier attempt's may be linked to a fork's.
    DSEC_TRY(file, open_at(directory_, path_, O_RDWR | O_CREAT | O_EXCL, 0600));
    file_ = std::move(file);
  }
  std::string& pending = content_.bytes;
  any_masked_ |= !mask(pending, secrets_.other).empty();
  for (const uint64_t place : mask(pending, secrets_.api_key)) {
    any_masked_ = true;
    if (content_.masked.size() < wire::kLongestList) {
      content_.masked.push_back(content_.size - pending.size() + place);
    }
  }
  const size_t ready = pending.size() - std::min(pending.size(), held_back);
  // A sparse file costs its sandbox nothing, so it must cost the log nothing.
  if (pending.find_first_not_of('\0') < ready) {
    DSEC_CHECK(write_all(file_.get(), std::string_view(pending).substr(0, ready)));
    written_ += ready;
  } else {
    DSEC_SYS(lseek(file_.get(), static_cast<off_t>(ready), SEEK_CUR), "seek");
  }
  pending.erase(0, ready);
  return {};
}

void ContentWriter::drop() {
  if (file_) {
    unlinkat(directory_, path_.c_str(), 0);
    file_.reset();
  }
  content_ = {content_.size, content_.sha256};
}

Result<Content> ContentWriter::finish() {
  if (content_.sha256.empty()) {
    content_.sha256 = hash_.finish();
  }
  if (content_.is_in_file()) {
    DSEC_CHECK(spill(0));
    DSEC_SYS(ftruncate(file_.get(), static_cast<off_t>(content_.size)), "extend ", path_);
    DSEC_TRY(hash, any_masked_ ? hash_of_file(file_.get()) : content_.sha256);
    content_.file_sha256 = std::move(hash);
  }
  return content_;
}

Result<Fd> open_content(int directory, const std::string& path, const Content& content) {
  auto file = open_at(directory, path, O_RDONLY);
  if (!file && file.error().os_error != ENOENT) {
    return file;
  }
  if (!file || hash_of_file(file->get()) != content.file_sha256) {
    return fail(Code::log_damaged, "the trajectory's file ", path, " is ",
                file ? "damaged" : "missing",
                "; leave this rollout out, and check the node's disk");
  }
  return file;
}

}  // namespace dsec::trajectory
