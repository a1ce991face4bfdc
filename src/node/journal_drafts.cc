// Copies of a log for sandboxes that are not stored yet.
#include <sys/statvfs.h>

#include "node/journal.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

using namespace trajectory;

// Gives their size.
Result<uint64_t> link_contents(int directory, const std::string& from, const std::string& to) {
  const auto source = open_directory(directory, from);
  if (!source) {
    return source.error().os_error == ENOENT ? Result<uint64_t>(0) : Failure(source.error());
  }
  DSEC_TRY(target, ensure_directory(directory, to, 0700));
  DSEC_TRY(names, list_directory(source->get()));
  for (const std::string& name : names) {
    if (linkat(source->get(), name.c_str(), target.get(), name.c_str(), 0) < 0 && errno != ENOENT) {
      return fail_errno("link ", from, "/", name);
    }
  }
  return measure_tree(directory, to);
}

}  // namespace

Result<> Journal::keep_draft(const Sandbox& sandbox) {
  const int64_t serial = sandbox.record.serial;
  DSEC_SYS(
      renameat(directory(), draft_path(sandbox).c_str(), directory(), log_path(serial).c_str()),
      "keep a copied log");
  DSEC_CHECK(remove_tree(directory(), contents_path(serial)));
  if (sandbox.history.content_bytes > 0) {
    DSEC_SYS(renameat(directory(), draft_contents_path(sandbox).c_str(), directory(),
                      contents_path(serial).c_str()),
             "keep a copied log's contents");
  }
  return {};
}

Result<> Journal::draft(const Heritage& heritage, Sandbox& fork) const {
  const std::string path = draft_path(fork);
  DSEC_TRY(log, read(heritage.log));
  DSEC_TRY(found, survey(log));
  DSEC_TRY(source, open_at(directory(), log_path(heritage.log.serial), O_RDONLY));
  DSEC_TRY(copy, open_at(directory(), path, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  for (uint64_t left = heritage.log.length; left > 0;) {
    const ssize_t count = copy_file_range(source.get(), nullptr, copy.get(), nullptr, left, 0);
    if (count <= 0) {
      return count == 0 ? damaged(heritage.log.length - left, "the file has become shorter")
                        : unwritable(fail_errno("copy it").value());
    }
    left -= static_cast<uint64_t>(count);
  }
  Batch batch(found.tail);
  for (const auto& [index, head] : found.open) {
    batch.add(index, index == heritage.index ? Conclusion{.bytes = heritage.result}
                                             : conclusion_of(interrupted(""), Verdict::failed));
  }
  const auto tail = batch.write_to(copy.get());
  if (!tail) {
    return unwritable(tail.error());
  }
  DSEC_TRY(bytes, link_contents(directory(), contents_path(heritage.log.serial),
                                draft_contents_path(fork)));
  fork.history = {.tail = *tail, .content_bytes = bytes, .shared_bytes = bytes};
  return {};
}

Result<> Journal::check_room(uint64_t draft_bytes, uint64_t reserve_bytes) const {
  struct statvfs disk{};
  DSEC_SYS(fstatvfs(directory(), &disk), "measure the state directory's disk");
  if (disk.f_bavail * disk.f_frsize < draft_bytes + reserve_bytes) {
    return fail(Code::no_capacity, "the forks' logs need ", draft_bytes / kMiB,
                " MiB, which would ",
                "take the node below admission.disk_reserve_mb; fork fewer, or free some disk");
  }
  return {};
}

void Journal::discard_draft(const Sandbox& fork) const {
  std::ignore = remove_tree(directory(), draft_path(fork));
  std::ignore = remove_tree(directory(), draft_contents_path(fork));
}

}  // namespace dsec
