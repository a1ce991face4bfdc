// Reading a sandbox's log, adding memos to it, and taking it over.
#include <boost/json/value.hpp>

#include "api/json_text.h"
#include "api/v1/answers.h"
#include "api/v1/entries.h"
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

struct TrajectoryQuery {
  int64_t from = 0;

  Form form() { return {{"from", &from, "The first entry's index.", {0, 1e15}}}; }
};

// A log that cannot be read to its end gets a line that says so.
Task<Result<>> send_entries(Call& call, SandboxPtr sandbox, uint64_t from) {
  const std::string id = sandbox->record.id;
  const Trajectories::Render render = [&](const trajectory::Entry& entry, std::string& lines) {
    return append_entry(id, entry, lines);
  };
  const Trajectories::Sink sink = [&](std::string_view lines) {
    return call.exchange.write(lines);
  };
  const auto sent = co_await call.node.trajectories().stream(sandbox, from, render, sink);
  if (sent) {
    co_return ok();
  }
  json::object line = error_event(sent.error());
  line["sandbox"] = id;
  co_return co_await call.send_line(std::move(line));
}

Task<Result<>> export_sandbox(Call& call) {
  TrajectoryQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_CHECK(co_await call.begin_lines());
  DSEC_CO_CHECK(co_await send_entries(call, sandbox, static_cast<uint64_t>(query.from)));
  co_return co_await call.exchange.finish();
}

Task<Result<>> export_job(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  ListFilter filter{.job = job, .limit = 256};
  DSEC_CO_CHECK(co_await call.begin_lines());
  while (true) {
    DSEC_CO_TRY(records, co_await call.node.sandboxes().list(filter));
    for (const Record& record : records) {
      filter.after_serial = record.serial;
      DSEC_CO_TRY(is_superseded, co_await call.has_successor(record));
      if (is_superseded) {
        continue;
      }
      const auto sandbox = co_await call.node.sandboxes().find(record.id);
      if (sandbox) {
        DSEC_CO_CHECK(co_await send_entries(call, *sandbox, 0));
      } else if (sandbox.error().code != Code::not_found) {
        co_return Failure(sandbox.error());
      }
    }
    if (records.size() < filter.limit) {
      co_return co_await call.exchange.finish();
    }
  }
}

Task<Result<>> send_content(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const auto index = parse_number<uint64_t>(call.parameters[1]);
  if (!index) {
    co_return fail(Code::not_found, "this sandbox's trajectory has no entry ",
                   quote(call.parameters[1]));
  }
  DSEC_CO_TRY(entry, co_await call.node.trajectories().entry(sandbox, *index));
  Stepped<trajectory::Content> content{.index = entry.index};
  if (entry.intent.kind == trajectory::Kind::transfer && entry.conclusion &&
      entry.conclusion->verdict == trajectory::Verdict::succeeded) {
    wire::decode_fields(entry.conclusion->bytes, content.value);
  }
  if (!content.value.kept) {
    co_return fail(Code::not_found, "entry ", entry.index, " has kept no content; uploads up to ",
                   "history.max_file_mb do, and reads with a step");
  }
  const PieceSink body = content_sink(call, false);
  co_return co_await call.node.transfers().send_kept(sandbox->record.serial, content, false, body);
}

struct EpochBody {
  std::string claim;
  int64_t trainer = 0;

  Form form() {
    return {{"claim", &claim, "New for each trainer, and the same in a retry.", kName, kRequired},
            {"trainer", &trainer, "From the job's lease. Refused after a higher one.", {1, 1e15}}};
  }
};

Task<Result<>> take_epoch(Call& call) {
  EpochBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(epoch, co_await call.node.steps().take_epoch(sandbox, body.claim, body.trainer));
  json::object answer;
  answer["epoch"] = epoch;
  co_return co_await call.answer(200, std::move(answer));
}

struct MemoBody {
  std::string step;
  trajectory::Memo memo;
  std::string value;

  Form form() {
    return {
        {"step", &step, "Its place in the rollout.", kName, kRequired},
        {"name", &memo.name, "What it is. A repeat must match.", kName, kRequired},
        {"input", &memo.input, "JSON, as text. A repeat must match.", {1, 64 * kKiB}},
        {"value", &value, "JSON, as text. Without it, the call only looks.", {1, 16 * kMiB}},
    };
  }
};

Result<> check_json(std::string_view field, std::string_view text) {
  if (!text.empty() && !is_json(text)) {
    return fail(Code::invalid_request, quote(field), " must be JSON as text, with no NaN or ",
                "Infinity, nested at most ", kDeepestJsonText, " deep");
  }
  return {};
}

json::object memo_answer(const std::optional<StepResult>& result) {
  return {{"value", result ? text(result->bytes) : json::value()},
          {"replayed", result && result->from_log},
          {"index", result ? json::value(result->index) : json::value()}};
}

Task<Result<>> memo(Call& call) {
  MemoBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_CHECK(check_json("input", body.memo.input));
  DSEC_CO_CHECK(check_json("value", body.value));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  StepRequest request{.step = call.step(body.step),
                      .kind = trajectory::Kind::memo,
                      .request = wire::encode_fields(body.memo),
                      .wakes = false};
  if (body.value.empty()) {
    DSEC_CO_TRY(found, co_await call.node.steps().look_up(sandbox, request));
    co_return co_await call.answer(200, memo_answer(found));
  }
  const Steps::Action action = [&](Steps::Attempt) -> Task<Result<Answer>> {
    co_return Answer{std::move(body.value)};
  };
  DSEC_CO_TRY(result, co_await call.node.steps().perform(sandbox, request, action));
  co_return co_await call.answer(200, memo_answer(std::move(result)));
}

constexpr Route kTrajectoryRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/memos", memo, "Log a value, or look it up", 200, "Memo",
     form_of<MemoBody>},
    {"POST", "/v1/sandboxes/{id}/epoch", take_epoch, "Take a sandbox over", 200, "Epoch",
     form_of<EpochBody>},
    {"GET", "/v1/sandboxes/{id}/trajectory", export_sandbox, "Export a sandbox's log", 200,
     kJsonLines, nullptr, form_of<TrajectoryQuery>},
    {"GET", "/v1/sandboxes/{id}/trajectory/{index}/content", send_content,
     "Read what a transfer carried", 200, kOctets},
    {"GET", "/v1/jobs/{job}/trajectory", export_job, "Export a job's logs", 200, kJsonLines},
};

}  // namespace

std::span<const Route> trajectory_routes() { return kTrajectoryRoutes; }

}  // namespace dsec::api::v1
