#include "node/trajectories.h"

namespace dsec {

using trajectory::EntryReader;

Task<Result<EntryReader>> Trajectories::open(SandboxPtr sandbox, uint64_t from) {
  const auto open_log = [&] {
    return journal_.extent(*sandbox).and_then([&](Extent extent) { return journal_.read(extent); });
  };
  DSEC_CO_TRY(log, co_await store_.run_short(open_log));
  co_return EntryReader(std::move(log), from);
}

Task<Result<>> Trajectories::stream(SandboxPtr sandbox, uint64_t from, const Render& render,
                                    const Sink& sink) {
  constexpr size_t kPiece = 128 * kKiB;
  DSEC_CO_TRY(reader, co_await open(sandbox, from));
  std::string text;
  // Gives whether there may be more.
  const auto fill = [&]() -> Result<bool> {
    for (text.clear(); text.size() < kPiece;) {
      DSEC_TRY(entry, reader.next());
      if (!entry) {
        return false;
      }
      DSEC_CHECK(render(*entry, text));
    }
    return true;
  };
  while (true) {
    const auto more = co_await readers_.run(fill);
    if (!text.empty()) {
      DSEC_CO_CHECK(co_await sink(text));
    }
    if (!more) {
      co_return fail_within(more.error(), "sandbox ", sandbox->record.id);
    }
    if (!*more) {
      co_return ok();
    }
  }
}

Task<Result<trajectory::Entry>> Trajectories::entry(SandboxPtr sandbox, uint64_t index) {
  DSEC_CO_TRY(reader, co_await open(sandbox, index));
  const auto read = [&] { return reader.next(); };
  DSEC_CO_TRY(found, co_await readers_.run(read));
  if (!found) {
    co_return fail(Code::not_found, "this sandbox's trajectory has no entry ", index);
  }
  co_return std::move(*found);
}

}  // namespace dsec
