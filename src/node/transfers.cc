#include "node/transfers.h"

#include "base/crypto.h"
#include "os/file.h"

namespace dsec {
namespace {

// The other end runs under the sandbox's CPU limit, beside all its work.
constexpr Duration kTransferPatience = 120s;

std::string stored_path(const Sandbox& sandbox, uint64_t index) {
  return cat(StateStore::answer_folder(sandbox.record.serial), "/", index);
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

Task<Result<bool>> Transfers::upload(SandboxPtr sandbox, const protocol::Transfer& request,
                                     const std::string& step, const PieceSource& source) {
  const StepRequest step_request{step, sha256_hex(wire::encode(request))};
  const Steps::Action action = [&](Steps::Attempt) {
    return send_in(sandbox, request, !step.empty(), source);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  if (result.replayed) {
    // The content is known only once it has passed, so its hash is the stored answer.
    DSEC_CO_TRY(hash, co_await hash_of(source));
    if (hash != result.bytes) {
      co_return diverged(step);
    }
  }
  co_return result.replayed;
}

Task<Result<Answer>> Transfers::send_in(SandboxPtr sandbox, const protocol::Transfer& request,
                                        bool hashed, const PieceSource& source) {
  const Deadline began = Clock::now();
  DSEC_CO_TRY(link, co_await open(sandbox, request));
  Sha256 hash;
  for (bool more = true; more;) {
    auto piece = co_await source();
    if (!piece) {
      // A file appears whole or not at all, but part of a folder may have been unpacked.
      piece.error().executed = request.folder ? Executed::unknown : Executed::no;
      piece.error().code = request.folder ? Code::step_interrupted : piece.error().code;
      co_return Failure(piece.error());
    }
    hash.update(hashed ? *piece : "");
    // If the other end has given up, its reason is waiting to be read.
    const auto sent = co_await send_pieces(link, *piece);
    more = sent && !piece->empty();
  }
  const auto done = co_await link.expect<protocol::Done>(after(kTransferPatience));
  if (done) {
    co_return Answer{hash.finish()};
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
                                   const std::string& step, const PieceSink& sink) {
  const Busy busy(sandbox);
  if (step.empty()) {
    co_return co_await read_out(sandbox, request, sink);
  }
  // A read changes nothing, so one that was cut off can simply be done again.
  const StepRequest step_request{step, sha256_hex(wire::encode(request)), true};
  const Steps::Action action = [&](Steps::Attempt attempt) {
    return store_content(sandbox, request, attempt.index);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, step_request, action));
  co_return co_await send_stored(*sandbox, result, sink);
}

Task<Result<Answer>> Transfers::store_content(SandboxPtr sandbox, const protocol::Transfer& request,
                                              uint64_t index) {
  const std::string path = stored_path(*sandbox, index);
  const auto create = [&]() -> Result<Fd> {
    DSEC_CHECK(make_directories(store_.directory(), path.substr(0, path.rfind('/')), 0700));
    return open_at(store_.directory(), path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  };
  DSEC_CO_TRY(file, co_await files_.run(create));
  uint64_t size = 0;
  const PieceSink keep = [&](std::string_view piece, bool) -> Task<Result<>> {
    size += piece.size();
    if (size > kHistoryLimit) {
      co_return fail(Code::too_large, "a read with a step is stored, and may be ",
                     kHistoryLimit / kMiB, " MiB long; leave the step out");
    }
    if (disk_.node_is_short()) {
      co_return fail(Code::no_capacity,
                     "a read with a step is stored, and the node is short of disk");
    }
    const auto write = [&] { return write_all(file.get(), piece); };
    co_return co_await files_.run(write);
  };
  if (auto read = co_await read_out(sandbox, request, keep); !read) {
    const auto remove = [&] { return unlinkat(store_.directory(), path.c_str(), 0); };
    co_await files_.run(remove);
    read.error().executed = Executed::no;
    co_return Failure(read.error());
  }
  co_return Answer{cat(size), size};
}

Task<Result<>> Transfers::send_stored(const Sandbox& sandbox, const StepResult& result,
                                      const PieceSink& sink) {
  const auto open_whole = [&]() -> Result<Fd> {
    DSEC_TRY(file, open_at(store_.directory(), stored_path(sandbox, result.index), O_RDONLY));
    if (cat(lseek(file.get(), 0, SEEK_END)) != result.bytes || lseek(file.get(), 0, SEEK_SET) < 0) {
      return fail(Code::step_interrupted, "the stored content of this step is incomplete");
    }
    return std::move(file);
  };
  DSEC_CO_TRY(file, co_await files_.run(open_whole));
  std::string buffer(protocol::kLargestChunk, '\0');
  const auto read = [&] { return read_up_to(file.get(), buffer.data(), buffer.size()); };
  while (true) {
    DSEC_CO_TRY(count, co_await files_.run(read));
    DSEC_CO_CHECK(co_await sink(std::string_view(buffer.data(), count), result.replayed));
    if (count == 0) {
      co_return ok();
    }
  }
}

}  // namespace dsec
