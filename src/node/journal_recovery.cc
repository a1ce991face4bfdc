// Taking up the log of a live sandbox after a restart.
#include <sys/stat.h>

#include "base/log.h"
#include "node/journal.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

using namespace trajectory;

// Whose a linked file was at first is not known, so each of its holders is charged a share.
void measure_contents(int directory, const std::string& path, History& history) {
  const auto folder = open_directory(directory, path);
  const auto names = folder.and_then([](const Fd& opened) { return list_directory(opened.get()); });
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    if (struct stat file{}; fstatat(folder->get(), name.c_str(), &file, 0) == 0) {
      const uint64_t bytes = static_cast<uint64_t>(file.st_blocks) * 512;
      history.content_bytes += bytes;
      history.shared_bytes += bytes - bytes / std::max<uint64_t>(file.st_nlink, 1);
    }
  }
}

}  // namespace

Result<int64_t> Journal::recover(Sandbox& sandbox) {
  const int64_t serial = sandbox.record.serial;
  History& history = sandbox.history;
  uint64_t last_step = 0;
  DSEC_CHECK(store_.database().run("SELECT max(offset) FROM steps WHERE sandbox = ?", {serial},
                                   [&](const Row& row) {
                                     last_step = static_cast<uint64_t>(row.number(0));
                                     return false;
                                   }));
  int64_t busy_until_ms = 0;
  const auto take_up = [&]() -> Result<> {
    DSEC_TRY(whole, extent(sandbox));
    DSEC_TRY(log, read(whole));
    DSEC_TRY(found, survey(log));
    // A step is indexed once its intent is whole, and a sandbox is stored once its create is.
    if (found.tail.length <= std::max(last_step, RecordReader::kFirstRecord)) {
      return damaged(found.tail.length, "entries are missing from its end");
    }
    if (found.tail.length < whole.length) {
      log_warning("the trajectory of sandbox ", sandbox.record.id, " ended in a torn record");
      DSEC_TRY(file, open_at(directory(), log_path(serial), O_WRONLY));
      DSEC_SYS(ftruncate(file.get(), static_cast<off_t>(found.tail.length)), "repair a log");
    }
    for (const auto& [index, head] : found.open) {
      DSEC_TRY(intent, log.intent(head));
      busy_until_ms = std::max(busy_until_ms, sql(intent.at_ms + intent.longest_ms));
      history.open.insert(index);
      if (head.offset > last_step) {
        DSEC_CHECK(index_step(serial, intent.step, head.offset));
      }
      if (intent.kind == Kind::command && !intent.step.empty()) {
        history.unanswered.push_back(std::move(intent));
      }
    }
    history.tail = std::move(found.tail);
    return {};
  };
  if (const auto taken = take_up(); !taken) {
    log_warning("sandbox ", sandbox.record.id, " takes no new steps: ", taken.error().message);
    history.damage = taken.error();
  }
  measure_contents(directory(), contents_path(serial), history);
  return busy_until_ms;
}

}  // namespace dsec
