#include "node/durable/rerun.h"

#include "node/network/networks.h"
#include "os/file.h"
#include "trajectory/decoded.h"

namespace dsec {
namespace {

constexpr size_t kMostReported = 100;

template <class Request>
std::string frame_without_token(std::string_view bytes) {
  auto request = trajectory::decoded<Request>(bytes);
  if constexpr (requires { request.token; }) {
    request.token = 0;
  }
  return wire::encode(request);
}

bool has_succeeded(const trajectory::Entry& entry) {
  return entry.conclusion && entry.conclusion->verdict == trajectory::Verdict::succeeded;
}

// A command that ended in a fault has still done what it did.
bool had_effect(const trajectory::Entry& entry) {
  using trajectory::Kind;
  switch (entry.intent.kind) {
    case Kind::command:
      return has_succeeded(entry) ||
             (entry.conclusion && error_of(*entry.conclusion).executed != Executed::no);
    case Kind::transfer:
      return has_succeeded(entry) &&
             trajectory::decoded<protocol::Transfer>(entry.intent.request).upload;
    case Kind::start:
    case Kind::input:
    case Kind::signal:
    case Kind::resize:
    case Kind::kill:
    case Kind::exit:
    case Kind::network:
    case Kind::rollback:
      return has_succeeded(entry);
    default:
      return false;
  }
}

Failure beyond_repair(const trajectory::Entry& entry, std::string_view why) {
  return fail(Code::sandbox_lost, "the rollout's files cannot be rebuilt, since entry ",
              entry.index, why, "; start over with a new key");
}

}  // namespace

std::string difference_between(const protocol::Finished& logged, const protocol::Finished& again) {
  if (logged.outcome != again.outcome || logged.exit_code != again.exit_code) {
    return logged.exit_code == again.exit_code
               ? "outcome"
               : cat("exit code ", again.exit_code, ", not ", logged.exit_code);
  }
  if (logged.out != again.out) {
    return "stdout";
  }
  return logged.err != again.err ? "stderr" : "";
}

Task<Result<>> Rerun::run(Recovery& recovery, Workers& readers) {
  using trajectory::Kind;
  DSEC_CO_TRY(file, open_at(parts_.journal.directory(), Journal::draft_path(*sandbox_), O_RDONLY));
  trajectory::EntryReader log(
      trajectory::RecordReader(std::move(file), sandbox_->history.tail.length), 0);
  const auto read = [&] { return log.next(); };
  uint64_t stirred_at_ms = 0;
  while (true) {
    DSEC_CO_TRY(entry, co_await readers.run(read));
    if (!entry) {
      report_losses(recovery);
      co_return ok();
    }
    note_losses(*entry, recovery);
    if (entry->index <= point_.index || !had_effect(*entry)) {
      continue;
    }
    // A background process had the caller's thinking time to get ready.
    if (stirred_at_ms != 0 && entry->intent.at_ms > stirred_at_ms) {
      co_await sleep_for(
          std::min<Duration>(std::chrono::milliseconds(entry->intent.at_ms - stirred_at_ms), 2s));
    }
    const Kind kind = entry->intent.kind;
    stirred_at_ms = kind >= Kind::start && kind <= Kind::signal ? entry->intent.at_ms : 0;
    trajectory::unmask(entry->conclusion->bytes, 0, parts_.journal.api_key(),
                       entry->conclusion->masked);
    auto what = co_await again(*entry, readers);
    if (!what && (!sandbox_->live() || traits(what.error().code).platform_fault)) {
      const bool is_final = sandbox_->live() && what.error().code == Code::sandbox_lost;
      co_return is_final ? Failure(what.error())
                         : fail(Code::node_unavailable, "entry ", entry->index,
                                " could not be run again: ", what.error().message);
    }
    ++recovery.steps_rerun;
    const std::string difference = what ? *what : "it failed: " + what.error().message;
    if (!difference.empty() && recovery.differences.size() < kMostReported &&
        std::ranges::count(recovery.differences, entry->index, &Difference::index) == 0) {
      recovery.differences.push_back({entry->index, entry->intent.step, difference});
    }
  }
}

Task<Result<std::string>> Rerun::again(const trajectory::Entry& entry, Workers& readers) {
  using trajectory::Kind;
  const std::string& request = entry.intent.request;
  switch (entry.intent.kind) {
    case Kind::command:
      co_return co_await command(entry);
    case Kind::start:
      co_return co_await start(entry);
    case Kind::input:
      co_return co_await tell_agent(frame_without_token<protocol::Input>(request));
    case Kind::signal:
      co_return co_await tell_agent(frame_without_token<protocol::Signal>(request));
    case Kind::resize:
      co_return co_await tell_agent(frame_without_token<protocol::Resize>(request));
    case Kind::kill:
      co_return co_await tell_agent(frame_without_token<protocol::Kill>(request));
    case Kind::exit:
      co_return co_await await_exit(entry);
    case Kind::transfer:
      co_return co_await upload(entry, readers);
    case Kind::network:
      sandbox_->record.description.network.rules = trajectory::decoded<network::RuleTexts>(request);
      DSEC_CO_CHECK(co_await parts_.sandboxes.networks().refresh(sandbox_));
      co_return std::string();
    default:
      co_return beyond_repair(entry, " went back to a checkpoint that the store lacks");
  }
}

Task<Result<std::string>> Rerun::command(const trajectory::Entry& entry) {
  auto request = trajectory::decoded<protocol::Run>(entry.intent.request);
  const auto logged =
      trajectory::decoded<protocol::Finished>(has_succeeded(entry) ? entry.conclusion->bytes : "");
  request.token = 0;
  // Many rollouts are rebuilt at once, and that load must not cut a command short.
  request.fair = request.fair || logged.outcome != protocol::Outcome::timed_out;
  DSEC_CO_TRY(finished, co_await parts_.commands.run_unlogged(sandbox_, request));
  co_return has_succeeded(entry) ? difference_between(logged, finished) : "";
}

Task<Result<std::string>> Rerun::start(const trajectory::Entry& entry) {
  auto request = trajectory::decoded<protocol::Start>(entry.intent.request);
  request.token = 0;
  request.least_id = trajectory::decoded<protocol::ProcessState>(entry.conclusion->bytes).id;
  started_at_ms_[request.least_id] = entry.intent.at_ms;
  const std::string frame = wire::encode(request);
  DSEC_CO_TRY(started, co_await parts_.agents.call<protocol::Processes>(sandbox_, frame));
  sandbox_->background_since = std::min(Clock::now(), sandbox_->background_since.value_or(kNever));
  co_return started.all.size() == 1 && started.all[0].id == request.least_id
      ? ""
      : "the process has another id";
}

Task<Result<std::string>> Rerun::tell_agent(std::string frame) {
  DSEC_CO_CHECK(
      co_await parts_.agents.call<protocol::Done>(sandbox_, frame, protocol::kInputPatience));
  co_return std::string();
}

// Later steps may count on what the process has done.
Task<Result<std::string>> Rerun::await_exit(const trajectory::Entry& entry) {
  const uint32_t id = trajectory::decoded<protocol::Watch>(entry.intent.request).process;
  if (!started_at_ms_.contains(id)) {
    co_return cat("process ", id,
                  " began before the checkpoint, so what it did after that is missing");
  }
  const auto took = std::chrono::milliseconds(entry.intent.at_ms -
                                              std::min(entry.intent.at_ms, started_at_ms_[id]));
  const auto logged = trajectory::decoded<ProcessEnd>(entry.conclusion->bytes);
  const protocol::Watch watch{id};
  const std::string frame = wire::encode(watch);
  DSEC_CO_TRY(link, co_await parts_.agents.open(sandbox_, frame));
  for (const Deadline deadline = after(2 * took + kAgentPatience); Clock::now() < deadline;) {
    const auto received = co_await link.receive(deadline);
    if (!received || wire::holds<protocol::Failed>(*received)) {
      break;
    }
    if (const auto ended = wire::decode<protocol::Processes>(*received);
        ended && ended->all.size() == 1) {
      sandbox_->process(id).end_logged = true;
      co_return difference_between({logged.outcome, logged.exit_code},
                                   {ended->all[0].outcome, ended->all[0].exit_code});
    }
  }
  co_return cat("process ", id, " did not end");
}

Task<Result<std::string>> Rerun::upload(const trajectory::Entry& entry, Workers& readers) {
  const auto request = trajectory::decoded<protocol::Transfer>(entry.intent.request);
  const auto content = trajectory::decoded<trajectory::Content>(entry.conclusion->bytes);
  if (!content.kept) {
    co_return beyond_repair(entry,
                            " is an upload that was too large for the log (history.max_file_mb)");
  }
  const auto open = [&]() -> Result<Fd> {
    const std::string path = cat(Journal::draft_contents_path(*sandbox_), '/', entry.index);
    return content.is_in_file()
               ? trajectory::open_content(parts_.journal.directory(), path, content)
               : Fd();
  };
  DSEC_CO_TRY(file, co_await readers.run(open));
  std::string buffer(protocol::kLargestChunk, '\0');
  uint64_t offset = 0;
  const auto read = [&] { return read_up_to(file.get(), buffer.data(), buffer.size()); };
  const PieceSource source = [&]() -> Task<Result<std::string_view>> {
    if (!content.is_in_file()) {
      co_return std::string_view(content.bytes).substr(std::exchange(offset, content.bytes.size()));
    }
    DSEC_CO_TRY(count, co_await readers.run(read));
    trajectory::unmask({buffer.data(), count}, offset, parts_.journal.api_key(), content.masked);
    offset += count;
    co_return std::string_view(buffer.data(), count);
  };
  DSEC_CO_CHECK(co_await parts_.transfers.send_in(sandbox_, request, source));
  co_return std::string();
}

void Rerun::note_losses(const trajectory::Entry& entry, Recovery& recovery) {
  using trajectory::Kind;
  const Kind kind = entry.intent.kind;
  const std::string& request = entry.intent.request;
  if (!has_succeeded(entry)) {
    return;
  }
  const uint32_t started =
      kind == Kind::start ? trajectory::decoded<protocol::ProcessState>(entry.conclusion->bytes).id
                          : 0;
  recovery.next_process_id = std::max(recovery.next_process_id, started + 1);
  if (kind == Kind::checkpoint && sandbox_->machine() != nullptr) {
    other_losses_.insert("checkpoint " + quote(request));
  } else if (kind == Kind::console || kind == Kind::keyboard || kind == Kind::mouse) {
    other_losses_.insert("input to the console, keyboard and mouse");
  }
  if (entry.index > point_.index) {
    return;
  }
  if (kind == Kind::start) {
    const protocol::Program program = trajectory::decoded<protocol::Start>(request).program;
    earlier_processes_[started] = program.argv.empty() ? program.command : program.argv.front();
  } else if (kind == Kind::exit || kind == Kind::kill) {
    earlier_processes_.erase(trajectory::decoded<protocol::Kill>(request).process);
  } else if (kind == Kind::command) {
    earlier_shells_.insert(trajectory::decoded<protocol::Run>(request).shell);
    earlier_shells_.erase("");
  } else if (kind == Kind::rollback) {
    earlier_processes_.clear();
    earlier_shells_.clear();
  }
}

void Rerun::report_losses(Recovery& recovery) const {
  std::vector<std::string>& lost = recovery.not_restored;
  if (point_.had_processes) {
    for (const auto& [id, command] : earlier_processes_) {
      lost.push_back(cat("process ", id, ", ", quote(command)));
    }
    for (const std::string& shell : earlier_shells_) {
      lost.push_back(cat("the variables, functions and folder of shell ", quote(shell)));
    }
    if (lost.empty()) {
      lost.emplace_back("processes that commands had left in the background");
    }
  }
  lost.insert(lost.end(), other_losses_.begin(), other_losses_.end());
  lost.resize(std::min(lost.size(), kMostReported));
}

}  // namespace dsec
