#include "node/durable/restorer.h"

#include "base/crypto.h"
#include "base/parallel.h"
#include "image/layer_file.h"
#include "image/reference.h"
#include "image/stored_layers.h"
#include "node/durable/rerun.h"
#include "node/network/secret_files.h"
#include "os/file.h"

namespace dsec {

Task<Result<SandboxPtr>> Restorer::restore() {
  auto rebuilt = co_await rebuild();
  if (rebuilt) {
    co_return sandbox_;
  }
  if (sandbox_) {
    parts_.sandboxes.discard(*sandbox_);
    const auto discard = [&] {
      parts_.journal.discard_draft(*sandbox_);
      return true;
    };
    co_await workers_.run(discard);
  }
  Error& error = rebuilt.error();
  // The caller has done nothing wrong in asking for what it had.
  if (error.code == Code::image_not_found || error.code == Code::not_found) {
    error = {Code::sandbox_lost, "the rollout's files cannot be rebuilt: " + error.message};
  }
  error.executed = Executed::no;
  co_return Failure(error);
}

Task<Result<>> Restorer::plan() {
  const Estate& estate = last_.segment.estate;
  CreateRequest request = request_;
  request.description = estate.description;
  if (!request_.only_resumes) {
    const Record earlier{.id = estate.id, .key = request.key, .description = estate.description};
    DSEC_CO_CHECK(check_same_sandbox(earlier, request_.description));
    request.description.network.secrets =
        request_.description.network.secrets;  // With their values.
  } else if (has_own_secrets(estate.description.network)) {
    co_return fail(Code::invalid_request, "only its caller has its secrets");
  }
  if (estate.ended == StopReason::none) {
    DSEC_CO_TRY(planned, co_await parts_.sandboxes.plan(request, estate.description.pinned,
                                                        after(request.wait)));
    sandbox_ = planned;
    co_return ok();
  }
  sandbox_ = std::make_shared<Sandbox>();
  sandbox_->record = {.id = parts_.sandboxes.id_from(random_hex(16)),
                      .job = request.job,
                      .key = request.key,
                      .description = estate.description};
  co_return ok();
}

Task<Result<>> Restorer::rebuild() {
  DSEC_CO_CHECK(co_await plan());
  // Or each refused try would add a seal, and fetch the log.
  Accounts::Credit credit;
  if (last_.segment.estate.ended == StopReason::none) {
    std::vector<Record> alone(1, sandbox_->record);
    DSEC_CO_TRY(paid, co_await parts_.sandboxes.accounts().prepay(std::move(alone)));
    credit = paid;
  }
  const auto fetch = [&] { return seal().and_then([&] { return fetch_log(); }); };
  DSEC_CO_CHECK(co_await workers_.run(fetch));

  const Estate& estate = last_.segment.estate;
  Record& record = sandbox_->record;
  record.epoch = estate.epoch;
  const Recovery& before = estate.description.recovery;
  record.description.recovery = {.moves = before.moves + 1,
                                 .from_id = estate.id,
                                 .from_node = estate.node,
                                 .checkpoint_index = estate.point.index,
                                 .differences = before.differences};
  if (estate.ended == StopReason::none) {
    DSEC_CO_CHECK(co_await revive());
  } else {
    record.state = state_after(estate.ended);
    record.stop_reason = estate.ended;
    sandbox_->stack.reset();
  }
  record.description.created_at_ms = estate.description.created_at_ms;
  const auto enrol = [&] {
    return parts_.journal.enrol_moved(*sandbox_,
                                      [this](int64_t serial) { return add_rows(serial); });
  };
  DSEC_CO_CHECK(co_await parts_.store.run(enrol));
  if (sandbox_->live()) {
    sandbox_->shipping = std::make_shared<Shipping>();
    sandbox_->shipping->cursor =
        Shipping::Cursor{last_.number + 1, last_.segment.log_end(), estate};
    parts_.sandboxes.list_as_live(sandbox_);
  }
  co_return ok();
}

// An owner that does not know that it is lost may still be writing, and what it wrote first counts.
Result<> Restorer::seal() {
  constexpr int kMostTries = 100;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (last_.segment.estate.ended != StopReason::none) {
      return {};
    }
    Segment seal{sandbox_->record.id, last_.segment.log_end(), {}, {}, last_.segment.estate};
    DSEC_TRY(is_ours, archive_.append(last_.number + 1, seal));
    DSEC_TRY(next, is_ours ? Result<Segment>(std::move(seal)) : archive_.read(last_.number + 1));
    last_ = {last_.number + 1, std::move(next)};
    if (is_ours) {
      return {};
    }
  }
  return fail(Code::node_unavailable,
              "the rollout's last node is still writing its log; try again");
}

Result<> Restorer::fetch_log() {
  using namespace trajectory;
  const int directory = parts_.journal.directory();
  const std::string contents = Journal::draft_contents_path(*sandbox_);
  DSEC_TRY(file,
           open_at(directory, Journal::draft_path(*sandbox_), O_RDWR | O_CREAT | O_TRUNC, 0600));
  History& history = sandbox_->history;
  uint64_t length = 0;
  for (uint64_t first = 0; first <= last_.number; first += image::kParallelRequests) {
    std::vector<Segment> segments(
        std::min<uint64_t>(image::kParallelRequests, last_.number + 1 - first));
    DSEC_CHECK(in_parallel(segments.size(), segments.size(), [&](size_t index) {
      return archive_.read(first + index).map([&](Segment segment) {
        segments[index] = std::move(segment);
      });
    }));
    for (const Segment& segment : segments) {
      if (std::exchange(length, segment.log_end()) != segment.log_offset) {
        return damaged(segment.log_offset, "the store's segments do not join");
      }
      DSEC_CHECK(write_all(file.get(), segment.log));
      for (const uint64_t index : segment.contents) {
        DSEC_TRY(folder, ensure_directory(directory, contents, 0700));
        DSEC_TRY(content, open_at(folder.get(), cat(index), O_WRONLY | O_CREAT | O_TRUNC, 0600));
        DSEC_CHECK(
            archive_.fetch_file(Archive::content_file(segment.writer, index), content.get()));
        history.content_bytes +=
            static_cast<uint64_t>(std::max<off_t>(lseek(content.get(), 0, SEEK_CUR), 1));
      }
    }
  }
  const Estate& estate = last_.segment.estate;
  if (estate.audit_entry != 0) {
    DSEC_TRY(baseline, parts_.images.objects().get(
                           archive_.key_of(Archive::baseline_file(estate.audit_entry)), kGiB));
    baseline_ = std::move(baseline);
  }

  const int log_file = file.get();
  RecordReader log(std::move(file), length);
  DSEC_TRY(found, survey(log));
  // What they had done went with their sandbox, so their steps are free again.
  Batch batch(found.tail);
  for (const auto& [index, head] : found.open) {
    batch.add(index, conclusion_of({Code::sandbox_lost, "its node was lost before it ended"},
                                   Verdict::withdrawn));
  }
  DSEC_TRY(tail, batch.write_to(log_file));
  history.tail = std::move(tail);
  return {};
}

Result<> Restorer::fetch_layers(const std::vector<ShippedLayer>& layers, int scratch) {
  for (const ShippedLayer& layer : layers) {
    const auto file =
        open_at(scratch, image::layer_file_name(layer.layer()), O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (!file && file.error().os_error == EEXIST) {
      continue;
    }
    DSEC_CHECK(file.map([](const Fd&) {}));
    DSEC_TRY(hash, archive_.fetch_file(Archive::layer_file(layer.digest), file->get()));
    if (hash != image::hex_of(layer.digest)) {
      return fail(Code::log_damaged, "the store's copy of a checkpoint, layer ", layer.digest,
                  ", is damaged");
    }
  }
  return {};
}

Task<Result<StackPtr>> Restorer::stack_with(StackPtr image, const std::vector<ShippedLayer>& layers,
                                            int scratch) {
  if (layers.empty()) {
    co_return image;
  }
  const auto fetch = [&] { return fetch_layers(layers, scratch); };
  DSEC_CO_CHECK(co_await workers_.run(fetch));
  std::vector<Layer> changes(layers.size());
  std::ranges::transform(layers, changes.begin(), &ShippedLayer::layer);
  co_return co_await parts_.stacks.derive(image, changes, scratch);
}

Task<Result<>> Restorer::revive() {
  const Estate& estate = last_.segment.estate;
  const StackPtr image = sandbox_->stack;
  DSEC_CO_TRY(scratch, parts_.images.make_scratch());
  for (const ShippedCheckpoint& shipped : estate.checkpoints) {
    DSEC_CO_TRY(stack, co_await stack_with(image, shipped.layers, scratch.get()));
    Checkpoint& checkpoint = sandbox_->checkpoints.emplace_back(shipped.checkpoint);
    checkpoint.stack_id = stack->id;
    checkpoint.stack = stack;
  }
  DSEC_CO_TRY(stack, co_await stack_with(image, estate.point.layers, scratch.get()));
  sandbox_->stack = stack;
  Description& description = sandbox_->record.description;
  description.network.rules = estate.point.rules;
  const Abandoned never = [] { return false; };
  DSEC_CO_CHECK(co_await parts_.sandboxes.launch(sandbox_, Clock::now(), never));
  Rerun rerun(parts_, sandbox_, estate.point);
  co_return co_await rerun.run(description.recovery, workers_);
}

Result<> Restorer::add_rows(int64_t serial) {
  const Estate& estate = last_.segment.estate;
  Database& database = parts_.store.database();
  DSEC_CHECK(database.run(
      "UPDATE sandboxes SET epoch = ?, claim = nullif(?, ''), trainer = ? WHERE serial = ?",
      {sql(estate.epoch), estate.claim, sql(estate.trainer), serial}));
  for (const Checkpoint& checkpoint : sandbox_->checkpoints) {
    DSEC_CHECK(parts_.store.put_checkpoint(serial, checkpoint));
  }
  for (const ShippedFinding& found : estate.findings) {
    DSEC_CHECK(database.run("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?)",
                            {serial, sql(found.kind), sql(found.entry), found.detail, found.step,
                             sql(found.at_ms), sql(found.count)}));
  }
  if (estate.audit_entry == 0) {
    return {};
  }
  return database.run("INSERT INTO audits VALUES (?, ?, ?, ?)",
                      {serial, sql(estate.audit_entry), sql(estate.audit_at_us), Blob{baseline_}});
}

}  // namespace dsec
