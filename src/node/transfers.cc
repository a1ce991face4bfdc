#include "node/transfers.h"

#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec {
namespace {

// The other end runs under the sandbox's CPU limit, beside all its work.
constexpr Duration kTransferPatience = 120s;

using trajectory::Content;
using trajectory::ContentWriter;

// A pause waits for it, since the other end would be frozen with the rest.
auto count_transfer(Sandbox& sandbox) {
  ++sandbox.transfers;
  return ScopeExit([&sandbox] { --sandbox.transfers; });
}

Task<Result<std::string>> hash_of(const PieceSource& source) {
  Sha256 hash;
  while (true) {
    DSEC_CO_TRY(piece, co_await source());
    if (piece.empty()) {
      co_return hash.finish();
    }
    hash.update(piece);
  }
}

Task<Result<>> send_pieces(AgentLink& link, std::string_view bytes) {
  do {
    const std::string_view piece = bytes.substr(0, protocol::kLargestChunk);
    DSEC_CO_CHECK(co_await link.send_data(piece));
    bytes.remove_prefix(piece.size());
  } while (!bytes.empty());
  co_return ok();
}

}  // namespace

Task<Result<AgentLink>> Transfers::open(SandboxPtr sandbox, const protocol::Transfer& request) {
  co_await disk_.before_work(sandbox);
  const Deadline began = Clock::now();
  const std::string frame = wire::encode(request);
  DSEC_CO_TRY(link, co_await agents_.open(sandbox, frame));
  if (auto ready = co_await link.expect<protocol::Done>(after(kTransferPatience)); !ready) {
    co_return Failure(co_await agents_.explain_transfer(sandbox, began, ready.error()));
  }
  co_return std::move(link);
}

ContentWriter Transfers::writer_for(const Sandbox& sandbox, uint64_t index) const {
  return {journal_.directory(), Journal::content_path(sandbox.record.serial, index),
          steps_.secrets_of(sandbox)};
}

Task<Result<>> Transfers::add(ContentWriter& writer, std::string_view piece) {
  const auto write = [&] { return writer.add(piece); };
  if (!writer.would_block(piece.size())) {
    co_return write();
  }
  if (disk_.node_is_short()) {
    co_await drop(writer);
    std::ignore = write();
    co_return fail(Code::no_capacity,
                   "a read with a step is stored, and the node is short of disk");
  }
  co_return co_await files_.run(write);
}

Task<Result<Answer>> Transfers::finish(ContentWriter& writer) {
  const auto end = [&] { return writer.finish(); };
  Result<Content> content;
  if (writer.would_block(0)) {
    content = co_await files_.run(end);
  } else {
    content = end();
  }
  co_return content.map([&](const Content& whole) {
    return Answer{wire::encode_fields(whole), writer.bytes_on_disk()};
  });
}

Task<> Transfers::drop(ContentWriter& writer) {
  const auto remove = [&] {
    writer.drop();
    return true;
  };
  if (writer.would_block(0)) {
    co_await files_.run(remove);
  } else {
    remove();
  }
}

Task<Result<bool>> Transfers::upload(SandboxPtr sandbox, const protocol::Transfer& request,
                                     const Step& step, const PieceSource& source) {
  const auto counted = count_transfer(*sandbox);
  // A rollout has done nothing since an upload that was cut off, so twice is as good as once.
  StepRequest step_request{.step = step,
                           .kind = trajectory::Kind::transfer,
                           .request = wire::encode_fields(request),
                           .rejoinable = step.in_rollout};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return write_logged(sandbox, request, step, attempt.index, source);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  if (result.from_log) {
    // The content is known only once it has passed, so its hash is in the answer.
    DSEC_CO_TRY(first, unpack<Content>(result));
    DSEC_CO_TRY(hash, co_await hash_of(source));
    if (hash != first.value.sha256) {
      const std::string what = cat("a write to ", quote(request.path), " of content with SHA-256 ");
      co_return diverged(step.name, what + first.value.sha256, what + hash);
    }
  }
  co_return result.replayed;
}

// An upload goes on whether or not its content can be kept.
Task<Result<Answer>> Transfers::write_logged(SandboxPtr sandbox, const protocol::Transfer& request,
                                             const Step& step, uint64_t index,
                                             const PieceSource& source) {
  ContentWriter writer = writer_for(*sandbox, index);
  std::optional<Error> cut;
  const PieceSource logged = [&]() -> Task<Result<std::string_view>> {
    const auto piece = co_await source();
    if (!piece) {
      cut = piece.error();
      co_return piece;
    }
    if (writer.size() + piece->size() > journal_.policy().max_file_bytes) {
      co_await drop(writer);
    }
    if (const auto added = co_await add(writer, *piece); !added) {
      co_await drop(writer);
    }
    co_return piece;
  };
  auto sent = co_await send_in(sandbox, request, logged);
  if (!sent) {
    co_await drop(writer);
    if (cut && step.in_rollout) {
      co_return fail(Code::request_timeout, "the upload was cut off: ", cut->message);
    }
    co_return Failure(std::move(sent.error()));
  }
  auto answer = co_await finish(writer);
  if (!answer) {
    co_await drop(writer);
    answer = co_await finish(writer);
  }
  co_return answer;
}

Task<Result<>> Transfers::send_in(SandboxPtr sandbox, const protocol::Transfer& request,
                                  const PieceSource& source) {
  const Deadline began = Clock::now();
  DSEC_CO_TRY(link, co_await open(sandbox, request));
  for (bool more = true; more;) {
    auto piece = co_await source();
    if (!piece) {
      // A file appears whole or not at all, but part of a folder may have been unpacked.
      piece.error().executed = request.folder ? Executed::unknown : Executed::no;
      piece.error().code = request.folder ? Code::step_interrupted : piece.error().code;
      co_return Failure(piece.error());
    }
    // If the other end has given up, its reason is waiting to be read.
    const auto sent = co_await send_pieces(link, *piece);
    more = sent && !piece->empty();
  }
  const auto done = co_await link.expect<protocol::Done>(after(kTransferPatience));
  if (done) {
    co_return ok();
  }
  Error error = co_await agents_.explain_transfer(sandbox, began, done.error());
  if (error.code == Code::disk_limit_exceeded) {
    if (co_await disk_.node_was_full(sandbox, began, true)) {
      error = {Code::node_exhausted,
               "the node's disk is full, though the sandbox is within its limit"};
    }
  }
  if (request.folder) {
    error.executed = Executed::unknown;
  }
  co_return Failure(error);
}

Task<Result<>> Transfers::read_out(SandboxPtr sandbox, const protocol::Transfer& request,
                                   const PieceSink& sink) {
  const Deadline began = Clock::now();
  DSEC_CO_TRY(link, co_await open(sandbox, request));
  while (true) {
    const auto frame = co_await link.receive(after(kTransferPatience));
    if (!frame || frame->type != static_cast<uint8_t>(protocol::Type::data)) {
      const auto failure = frame.and_then(AgentLink::read<protocol::Output>);
      Error error = failure ? Error{.os_error = EPROTO} : failure.error();
      co_return Failure(co_await agents_.explain_transfer(sandbox, began, error));
    }
    if (frame->payload.empty()) {
      // A folder's tar may lack what could not be read.
      DSEC_CO_CHECK(co_await agents_.store().check_read(sandbox, began));
    }
    DSEC_CO_CHECK(co_await sink(frame->payload, false));
    if (frame->payload.empty()) {
      co_return ok();
    }
  }
}

Task<Result<>> Transfers::download(SandboxPtr sandbox, const protocol::Transfer& request,
                                   const Step& step, const PieceSink& sink, uint64_t most) {
  const Busy busy(sandbox);
  // A read changes nothing, so one that was cut off can simply be done again.
  StepRequest step_request{step, trajectory::Kind::transfer, wire::encode_fields(request)};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return read_logged(sandbox, request, attempt.index, step.name.empty() ? &sink : nullptr, most);
  };
  Result<StepResult> result;
  {
    const auto counted = count_transfer(*sandbox);
    result = co_await steps_.perform(sandbox, step_request, action);
  }
  DSEC_CO_TRY(content, result.and_then(unpack<Content>));
  if (step.name.empty()) {
    co_return co_await sink("", false);
  }
  co_return co_await send_kept(sandbox->record.serial, content, true, sink);
}

// The content goes straight to `direct`, but for its end; or else it is kept.
Task<Result<Answer>> Transfers::read_logged(SandboxPtr sandbox, const protocol::Transfer& request,
                                            uint64_t index, const PieceSink* direct,
                                            uint64_t most) {
  ContentWriter writer = writer_for(*sandbox, index);
  if (direct != nullptr) {
    writer.drop();
  }
  most = std::min(most, journal_.policy().max_sandbox_bytes);
  const PieceSink take = [&](std::string_view piece, bool) -> Task<Result<>> {
    if (direct == nullptr && writer.size() + piece.size() > most) {
      co_return fail(Code::too_large, "a read with a step is stored, and may be ", most / kMiB,
                     " MiB long; leave the step out");
    }
    DSEC_CO_CHECK(co_await add(writer, piece));
    if (direct != nullptr && !piece.empty()) {
      co_return co_await (*direct)(piece, false);
    }
    co_return ok();
  };
  Result<Answer> answer = (co_await read_out(sandbox, request, take)).map([] { return Answer(); });
  if (answer) {
    answer = co_await finish(writer);
  }
  if (!answer) {
    co_await drop(writer);
    answer.error().executed = Executed::no;
  }
  co_return answer;
}

Task<Result<>> Transfers::send_kept(int64_t serial, const Stepped<Content>& content, bool exact,
                                    const PieceSink& sink) {
  if (!content.value.is_in_file()) {
    if (!content.value.bytes.empty()) {
      DSEC_CO_CHECK(co_await sink(content.value.bytes, content.replayed));
    }
    co_return co_await sink("", content.replayed);
  }
  const auto open_whole = [&] {
    return trajectory::open_content(journal_.directory(),
                                    Journal::content_path(serial, content.index), content.value);
  };
  DSEC_CO_TRY(file, co_await files_.run(open_whole));
  std::string buffer(protocol::kLargestChunk, '\0');
  const auto read = [&] { return read_up_to(file.get(), buffer.data(), buffer.size()); };
  for (uint64_t offset = 0;;) {
    DSEC_CO_TRY(count, co_await files_.run(read));
    if (exact) {
      trajectory::unmask({buffer.data(), count}, offset, journal_.api_key(), content.value.masked);
    }
    DSEC_CO_CHECK(co_await sink(std::string_view(buffer.data(), count), content.replayed));
    if (count == 0) {
      co_return ok();
    }
    offset += count;
  }
}

}  // namespace dsec
