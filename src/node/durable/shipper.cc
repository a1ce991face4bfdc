#include "node/durable/shipper.h"

#include "base/log.h"
#include "os/file.h"

namespace dsec {
namespace {

std::set<std::string> digests_in(const Estate& estate) {
  std::set<std::string> digests;
  const auto add = [&](const std::vector<ShippedLayer>& layers) {
    std::ranges::transform(layers, std::inserter(digests, digests.end()), &ShippedLayer::digest);
  };
  add(estate.point.layers);
  for (const ShippedCheckpoint& checkpoint : estate.checkpoints) {
    add(checkpoint.layers);
  }
  return digests;
}

uint64_t unsigned_at(const Row& row, int column) {
  return static_cast<uint64_t>(row.number(column));
}

}  // namespace

std::vector<ShippedLayer> shipped_layers(const Stack& stack) {
  std::vector<ShippedLayer> layers;
  layers.reserve(stack.changes.size());
  for (const Layer& layer : stack.changes) {
    layers.push_back({layer.digest, layer.size_bytes, layer.index_digest});
  }
  return layers;
}

Task<Result<>> Shipper::ship(SandboxPtr sandbox, Duration patience, bool anyway) {
  const Deadline deadline = after(patience);
  const std::shared_ptr<Shipping> shipping = sandbox->shipping;
  co_await shipping->sending.until_free();
  const Exclusion::Turn turn(shipping->sending);
  for (bool has_warned = false; !sandbox->record.was_cut_off();) {
    const auto shipped = co_await attempt(sandbox, anyway);
    if (shipped && *shipped) {
      co_return ok();
    }
    shipping->cursor.reset();  // A write that failed may have arrived.
    if (sandbox->record.was_cut_off()) {
      break;
    }
    if (!shipped && (shipped.error().code != Code::store_unavailable || Clock::now() >= deadline)) {
      co_return fail_within(shipped.error(), "ship the log");
    }
    if (!shipped && !std::exchange(has_warned, true)) {
      log_warning("sandbox ", sandbox->record.id,
                  " waits for the store: ", shipped.error().message);
    }
    co_await sleep_for(shipped ? 10ms : 500ms);
  }
  co_return Failure(sandbox->gone());
}

Task<Result<>> Shipper::find_cursor(SandboxPtr sandbox) {
  const Record& record = sandbox->record;
  const Archive archive(parts_.images.objects(), rollout_name(record.job, record.key));
  const auto read = [&] { return archive.last(); };
  DSEC_CO_TRY(last, co_await workers_.run(read));
  if (last && last->segment.writer != record.id) {
    log_warning("sandbox ", record.id, " has been taken over by ", last->segment.writer);
    co_await parts_.sandboxes.stop(sandbox, StopReason::node_lost);
    co_return fail(Code::sandbox_lost, "sandbox ", last->segment.writer,
                   " has taken this one's place");
  }
  Shipping::Cursor cursor;
  cursor.estate.point.rules = record.description.network.rules;
  if (last) {
    cursor = {last->number + 1, last->segment.log_end(), std::move(last->segment.estate)};
  }
  sandbox->shipping->needs_point |= cursor.estate.needs_point && !sandbox->shipping->point;
  sandbox->shipping->cursor = std::move(cursor);
  co_return ok();
}

Task<Result<bool>> Shipper::attempt(SandboxPtr sandbox, bool anyway) {
  Shipping& shipping = *sandbox->shipping;
  if (!shipping.cursor) {
    DSEC_CO_CHECK(co_await find_cursor(sandbox));
  }
  DSEC_CO_TRY(cargo, co_await gather(sandbox));
  // Its log then ends in a stop that the rollout must not inherit.
  if (sandbox->record.was_cut_off()) {
    co_return false;
  }
  const Shipping::Cursor& cursor = *shipping.cursor;
  if (!anyway && cargo.log.length == cursor.log_bytes &&
      wire::encode_fields(cargo.segment.estate) == wire::encode_fields(cursor.estate)) {
    co_return true;
  }
  const Archive archive(parts_.images.objects(),
                        rollout_name(sandbox->record.job, sandbox->record.key));
  const auto write = [&] { return send(archive, cursor, cargo); };
  DSEC_CO_TRY(is_ours, co_await workers_.run(write));
  if (is_ours) {
    shipping.cursor =
        Shipping::Cursor{cursor.next_number + 1, cargo.log.length, std::move(cargo.segment.estate)};
    shipping.shipped_at = Clock::now();
    if (shipping.point && shipping.point->index == shipping.cursor->estate.point.index) {
      shipping.point.reset();
      shipping.point_stack.reset();
    }
  }
  co_return is_ours;
}

Task<Result<Shipper::Cargo>> Shipper::gather(SandboxPtr sandbox) {
  const Record& record = sandbox->record;
  const Shipping& shipping = *sandbox->shipping;
  Cargo cargo;
  cargo.segment.writer = record.id;
  cargo.segment.log_offset = shipping.cursor->log_bytes;
  Estate& estate = cargo.segment.estate;
  estate = {record.id, parts_.node_name, record.description, record.stop_reason};
  if (sandbox->live()) {
    estate.point = shipping.point.value_or(shipping.cursor->estate.point);
    cargo.stacks.push_back(shipping.point_stack);
    estate.needs_point = shipping.needs_point;
    estate.is_paused = record.state == State::paused;
    estate.paused_by = record.paused_by;
  }
  for (const Checkpoint& checkpoint : sandbox->checkpoints) {
    if (checkpoint.stack && !checkpoint.stack->has_machine) {
      estate.checkpoints.push_back({checkpoint, shipped_layers(*checkpoint.stack)});
      cargo.stacks.push_back(std::exchange(estate.checkpoints.back().checkpoint.stack, nullptr));
    }
  }
  std::erase(cargo.stacks, nullptr);
  const auto read = [&] { return read_rows(*sandbox, cargo); };
  DSEC_CO_CHECK(co_await parts_.store.run_short(read));
  co_return std::move(cargo);
}

Result<> Shipper::read_rows(const Sandbox& sandbox, Cargo& cargo) {
  Database& database = parts_.store.database();
  Estate& estate = cargo.segment.estate;
  const int64_t serial = sandbox.record.serial;
  DSEC_TRY(extent, parts_.journal.extent(sandbox));
  cargo.log = extent;
  DSEC_CHECK(database.run("SELECT epoch, claim, trainer FROM sandboxes WHERE serial = ?", {serial},
                          [&](const Row& row) {
                            estate.epoch = unsigned_at(row, 0);
                            estate.claim = row.bytes(1);
                            estate.trainer = unsigned_at(row, 2);
                            return false;
                          }));
  DSEC_CHECK(database.run(
      "SELECT kind, entry, detail, step, at_ms, count FROM findings WHERE sandbox = ?", {serial},
      [&](const Row& row) {
        estate.findings.push_back({unsigned_at(row, 0), unsigned_at(row, 1),
                                   std::string(row.bytes(2)), std::string(row.bytes(3)),
                                   unsigned_at(row, 4), unsigned_at(row, 5)});
        return true;
      }));
  return database.run(
      "SELECT begun_entry, begun_at_us, CASE WHEN begun_entry != ? THEN baseline END FROM audits "
      "WHERE sandbox = ?",
      {sql(sandbox.shipping->cursor->estate.audit_entry), serial}, [&](const Row& row) {
        estate.audit_entry = unsigned_at(row, 0);
        estate.audit_at_us = unsigned_at(row, 1);
        cargo.baseline = row.bytes(2);
        return false;
      });
}

// Reads the new records into the segment, and sends the files of those that conclude a transfer.
Result<> Shipper::send_log(const Archive& archive, Cargo& cargo) {
  using namespace trajectory;
  Segment& segment = cargo.segment;
  const int directory = parts_.journal.directory();
  if (cargo.log.length < segment.log_offset) {
    return damaged(cargo.log.length, "the store has more of it");
  }
  DSEC_TRY(file, open_at(directory, Journal::log_path(cargo.log.serial), O_RDONLY));
  DSEC_SYS(lseek(file.get(), static_cast<off_t>(segment.log_offset), SEEK_SET), "read the log");
  segment.log.resize(cargo.log.length - segment.log_offset);
  DSEC_TRY(count, read_up_to(file.get(), segment.log.data(), segment.log.size()));
  if (count != segment.log.size()) {
    return damaged(segment.log_offset + count, "the file has become shorter");
  }
  RecordReader log(std::move(file), cargo.log.length);
  for (uint64_t offset = std::max(segment.log_offset, RecordReader::kFirstRecord);
       offset < log.length();) {
    DSEC_TRY(head, log.head_at(offset));
    offset = head.end();
    if (head.type != RecordType::conclusion) {
      continue;
    }
    const auto content =
        open_at(directory, Journal::content_path(cargo.log.serial, head.index), O_RDONLY);
    if (content) {
      DSEC_CHECK(
          archive.put_file(Archive::content_file(segment.writer, head.index), content->get()));
      segment.contents.push_back(head.index);
    } else if (content.error().os_error != ENOENT) {
      return Failure(content.error());
    }
  }
  return {};
}

// Files go in before the segment that names them, and out after the one that no longer does.
Result<bool> Shipper::send(const Archive& archive, const Shipping::Cursor& cursor, Cargo& cargo) {
  ObjectStore& store = parts_.images.objects();
  const Estate& estate = cargo.segment.estate;
  DSEC_CHECK(cursor.next_number == 0 ? archive.mark() : ok());
  std::set<std::string> stored = digests_in(cursor.estate);
  for (const StackPtr& stack : cargo.stacks) {
    for (const Layer& layer : stack->changes) {
      if (stored.insert(layer.digest).second) {
        DSEC_TRY(file, parts_.stacks.open_file(*stack, layer));
        DSEC_CHECK(archive.put_file(Archive::layer_file(layer.digest), file.get()));
      }
    }
  }
  if (!cargo.baseline.empty()) {
    DSEC_CHECK(
        store.put(archive.key_of(Archive::baseline_file(estate.audit_entry)), cargo.baseline));
  }
  DSEC_CHECK(send_log(archive, cargo));
  DSEC_TRY(is_ours, archive.append(cursor.next_number, cargo.segment));
  const std::set<std::string> needed = digests_in(estate);
  for (const std::string& digest : stored) {
    if (is_ours && !needed.contains(digest)) {
      std::ignore =
          store.remove(archive.key_of(Archive::layer_file(digest)));  // Or the sweep will.
    }
  }
  return is_ours;
}

}  // namespace dsec
