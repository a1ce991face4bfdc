#include "node/journal.h"

#include <sys/stat.h>

#include "base/log.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

using namespace trajectory;

constexpr uint64_t kBallast = 32 * kMiB;
// A log's last block, and the sandbox's row.
constexpr uint64_t kSandboxCost = 4 * kKiB;

uint64_t size_of(const History& history) {
  return kSandboxCost + history.tail.length + history.content_bytes;
}

void add_note(Batch& batch, Kind kind, std::string request) {
  const Intent intent{
      .kind = kind, .at_ms = static_cast<uint64_t>(unix_millis()), .request = std::move(request)};
  batch.add(batch.add(intent), Conclusion());
}

}  // namespace

Failure Journal::unwritable(const Error& error) {
  return fail(Code::no_capacity, "the trajectory cannot be written: ", error.message,
              "; check the disk that holds the server's state directory");
}

Error interrupted(std::string_view step) {
  return {Code::step_interrupted,
          cat(step.empty() ? "this step" : "step " + quote(step),
              " started and has no trustworthy result; it will not run again in this sandbox"),
          Executed::unknown};
}

std::string Journal::content_path(int64_t serial, uint64_t index) {
  return cat(contents_path(serial), "/", index);
}

Result<std::unique_ptr<Journal>> Journal::open(StateStore& store, HistoryPolicy policy,
                                               std::string api_key) {
  DSEC_CHECK(remove_tree(store.directory(), "drafts"));
  for (const char* name : {"logs", "contents", "drafts"}) {
    DSEC_CHECK(make_directories(store.directory(), name, 0700));
  }
  auto journal = std::make_unique<Journal>(store, policy, std::move(api_key));
  DSEC_TRY(ballast, open_at(store.directory(), "ballast", O_WRONLY | O_CREAT, 0600));
  journal->ballast_ = std::move(ballast);
  journal->restore_ballast();
  DSEC_CHECK(
      store.database().run("SELECT sum(stored_bytes) FROM sandboxes", {}, [&](const Row& row) {
        journal->stored_bytes_ = static_cast<uint64_t>(row.number(0));
        return false;
      }));
  return journal;
}

void Journal::restore_ballast() {
  if (ballast_bytes_ < kBallast) {
    fallocate(ballast_.get(), 0, 0, kBallast);
    ballast_bytes_ = static_cast<uint64_t>(std::max<off_t>(lseek(ballast_.get(), 0, SEEK_END), 0));
  }
}

// A crash leaves no row, and the next sandbox then gets the same serial and replaces the file.
Result<> Journal::enrol(const std::vector<SandboxPtr>& sandboxes, const Heritage* heritage) {
  return store_.database().transact([&]() -> Result<> {
    for (const SandboxPtr& sandbox : sandboxes) {
      DSEC_CHECK(enrol_one(*sandbox, heritage));
    }
    return {};
  });
}

Result<> Journal::enrol_one(Sandbox& sandbox, const Heritage* heritage) {
  DSEC_TRY(serial, store_.insert(sandbox.record));
  sandbox.record.serial = serial;
  if (heritage != nullptr) {
    DSEC_CHECK(keep_draft(sandbox));
    DSEC_CHECK(store_.database().run(
        "INSERT INTO steps SELECT ?, step, offset FROM steps WHERE sandbox = ? AND offset < ?",
        {serial, heritage->log.serial, sql(heritage->log.length)}));
    for (const char* copy :
         {"INSERT INTO findings SELECT ?, kind, entry, detail, step, at_ms, count "
          "FROM findings WHERE sandbox = ? AND entry < ?",
          "INSERT INTO audits SELECT ?, begun_entry, begun_at_us, baseline "
          "FROM audits WHERE sandbox = ? AND begun_entry < ?"}) {
      DSEC_CHECK(store_.database().run(copy, {serial, heritage->log.serial, sql(heritage->index)}));
    }
  }
  return note_creation(sandbox, heritage != nullptr ? 0 : O_CREAT | O_TRUNC);
}

Result<> Journal::note_creation(Sandbox& sandbox, int flags) {
  const Record& record = sandbox.record;
  std::string creation = wire::encode_fields(Creation{record.description, record.job});
  Secrets{api_key_, sandbox.secret}.hide(creation);
  Batch batch(sandbox.history.tail);
  add_note(batch, Kind::create, std::move(creation));
  return write(log_path(record.serial), flags, batch, sandbox.history.tail);
}

Result<> Journal::write(const std::string& path, int flags, const Batch& batch, Tail& tail) {
  constexpr uint64_t kSpare = 64 * kKiB;
  const auto attempt = [&] {
    return open_at(directory(), path, O_WRONLY | flags, 0600).and_then([&](const Fd& file) {
      return batch.write_to(file.get());
    });
  };
  auto written = attempt();
  while (!written && written.error().os_error == ENOSPC && ballast_bytes_ > batch.size()) {
    ballast_bytes_ -= std::min(ballast_bytes_, batch.size() + kSpare);
    std::ignore = ftruncate(ballast_.get(), static_cast<off_t>(ballast_bytes_));
    written = attempt();
  }
  if (!written) {
    return written.error().os_error == ENOENT ? damaged(0, "its file is missing")
                                              : unwritable(written.error());
  }
  tail = std::move(*written);
  return {};
}

Result<> Journal::append(Sandbox& sandbox, const Batch& batch) {
  History& history = sandbox.history;
  if (history.damage) {
    return Failure(*history.damage);
  }
  DSEC_CHECK(write(log_path(sandbox.record.serial), 0, batch, history.tail));
  return history.sealed ? seal(sandbox) : ok();
}

Result<> Journal::index_step(int64_t serial, std::string_view step, uint64_t offset) {
  return step.empty() ? ok()
                      : store_.database().run("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)",
                                              {serial, step, sql(offset)});
}

Result<uint64_t> Journal::begin(Sandbox& sandbox, const Intent& intent) {
  History& history = sandbox.history;
  if (size_of(history) >= policy_.max_sandbox_bytes) {
    return fail(Code::too_large, "this sandbox's trajectory has reached ",
                policy_.max_sandbox_bytes / kMiB, " MiB (history.max_sandbox_mb), so it takes no ",
                "new steps; use a new sandbox, and a lower max_output_bytes");
  }
  const uint64_t offset = history.tail.length;
  Batch batch(history.tail);
  const uint64_t index = batch.add(intent);
  DSEC_CHECK(append(sandbox, batch));
  history.open.insert(index);
  if (const auto indexed = index_step(sandbox.record.serial, intent.step, offset); !indexed) {
    std::ignore = conclude(sandbox, index, conclusion_of(indexed.error(), Verdict::withdrawn));
    return Failure(indexed.error());
  }
  return index;
}

Result<> Journal::conclude(Sandbox& sandbox, uint64_t index, const Conclusion& conclusion,
                           uint64_t content_bytes) {
  History& history = sandbox.history;
  if (!history.open.contains(index)) {
    return history.damage ? Failure(*history.damage) : ok();
  }
  history.content_bytes += content_bytes;
  Batch batch(history.tail);
  batch.add(index, conclusion);
  DSEC_CHECK(append(sandbox, batch));
  history.open.erase(index);
  return {};
}

Result<> Journal::interrupt_others(Sandbox& sandbox, uint64_t index) {
  for (const uint64_t other : std::set(sandbox.history.open)) {
    if (other != index) {
      DSEC_CHECK(conclude(sandbox, other, conclusion_of(interrupted(""), Verdict::failed)));
    }
  }
  return {};
}

void Journal::note(Sandbox& sandbox, Kind kind, std::string_view reason) {
  Batch batch(sandbox.history.tail);
  add_note(batch, kind, std::string(reason));
  if (const auto noted = append(sandbox, batch); !noted) {
    log_warning("sandbox ", sandbox.record.id, ": ", noted.error().message);
  }
}

Result<> Journal::stop(Sandbox& sandbox, StopReason reason, int64_t now_ms) {
  const auto stopped = store_.database().transact([&]() -> Result<> {
    DSEC_CHECK(store_.mark_stopped(sandbox.record.serial, reason, now_ms));
    note(sandbox, Kind::stop, name_of(reason));
    return seal(sandbox);
  });
  sandbox.history.sealed = true;
  return stopped;
}

// With its length on record, a log that is cut at a record's edge does not pass for whole.
Result<> Journal::seal(Sandbox& sandbox) {
  History& history = sandbox.history;
  const uint64_t charged = size_of(history) - history.shared_bytes;
  stored_bytes_ += charged - std::exchange(history.charged_bytes, charged);
  return store_.database().run(
      "UPDATE sandboxes SET log_bytes = ?, stored_bytes = ? WHERE serial = ?",
      {history.damage ? -1 : sql(history.tail.length), sql(charged), sandbox.record.serial});
}

Result<std::optional<uint64_t>> Journal::locate(int64_t serial, std::string_view step) {
  std::optional<uint64_t> offset;
  DSEC_CHECK(store_.database().run("SELECT offset FROM steps WHERE sandbox = ? AND step = ?",
                                   {serial, step}, [&](const Row& row) {
                                     offset = static_cast<uint64_t>(row.number(0));
                                     return false;
                                   }));
  return offset;
}

Result<Extent> Journal::extent(const Sandbox& sandbox) {
  const int64_t serial = sandbox.record.serial;
  if (sandbox.history.tail.length > 0) {
    return Extent{serial, sandbox.history.tail.length};
  }
  int64_t length = 0;
  DSEC_CHECK(store_.database().run("SELECT log_bytes FROM sandboxes WHERE serial = ?", {serial},
                                   [&](const Row& row) {
                                     length = row.number(0);
                                     return false;
                                   }));
  if (length > 0) {
    return Extent{serial, static_cast<uint64_t>(length)};
  }
  // Where a damaged log should end is not known, so its reader must fail at the file's end.
  const bool is_damaged = length < 0 || sandbox.history.damage;
  struct stat status{};
  fstatat(directory(), log_path(serial).c_str(), &status, 0);
  return Extent{serial, static_cast<uint64_t>(status.st_size) + (is_damaged ? 1 : 0)};
}

Result<size_t> Journal::forget_some(int64_t now_ms) {
  restore_ballast();
  const int64_t oldest_ms = now_ms - policy_.retention_s * 1000;
  std::vector<std::pair<int64_t, uint64_t>> due;
  uint64_t left = stored_bytes_;
  bool is_early = false;
  Database& database = store_.database();
  DSEC_CHECK(database.run(
      "SELECT serial, stored_bytes, stopped_at_ms FROM sandboxes WHERE stopped_at_ms IS NOT NULL "
      "ORDER BY stopped_at_ms LIMIT 16",
      {}, [&](const Row& row) {
        if (row.number(2) >= oldest_ms && left <= policy_.max_bytes) {
          return false;
        }
        is_early = is_early || row.number(2) >= oldest_ms;
        due.emplace_back(row.number(0), row.number(1));
        left -= std::min(left, due.back().second);
        return true;
      }));
  if (is_early && Clock::now() >= warn_again_at_) {
    log_warning("logs and keys of stopped sandboxes are forgotten early, so their rollouts would ",
                "run again; raise history.max_mb");
    warn_again_at_ = after(10min);
  }
  for (const auto& [serial, bytes] : due) {
    DSEC_CHECK(remove_tree(directory(), contents_path(serial)));
    DSEC_CHECK(remove_tree(directory(), log_path(serial)));
    for (const char* table : {"steps", "findings", "audits", "tallies"}) {
      DSEC_CHECK(database.run(cat("DELETE FROM ", table, " WHERE sandbox = ?"), {serial}));
    }
    DSEC_CHECK(database.run("DELETE FROM sandboxes WHERE serial = ?", {serial}));
    stored_bytes_ -= std::min(stored_bytes_, bytes);
  }
  return due.size();
}

Result<RecordReader> Journal::read(Extent extent) const {
  auto file = open_at(directory(), log_path(extent.serial), O_RDONLY);
  if (!file) {
    return file.error().os_error == ENOENT ? damaged(0, "its file is missing")
                                           : Failure(file.error());
  }
  return RecordReader(std::move(*file), extent.length);
}

Result<> Journal::sync(int64_t serial) const {
  DSEC_TRY(file, open_at(directory(), log_path(serial), O_RDONLY));
  DSEC_SYS(fdatasync(file.get()), "sync the trajectory");
  return {};
}

}  // namespace dsec
