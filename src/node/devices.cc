#include "node/devices.h"

#include "backend/vm/keys.h"

namespace dsec {
namespace {

using trajectory::Kind;

Result<> check_has(const Sandbox& sandbox, std::string_view device) {
  const std::string& backend = sandbox.record.description.backend;
  if (backend == "fullvm" || (backend == "microvm" && device == "console")) {
    return {};
  }
  return fail(Code::invalid_request, "a ", backend, " has no ", device,
              "; create the sandbox with backend \"fullvm\"");
}

Result<std::vector<Chord>> chords_of(const Typing& typing) {
  DSEC_TRY(chords, vm::chords_for_text(typing.text));
  for (const std::string& key : typing.keys) {
    DSEC_TRY(chord, vm::parse_chord(key));
    chords.push_back(std::move(chord));
  }
  return std::move(chords);
}

}  // namespace

Result<ConsoleText> Devices::read_console(const SandboxPtr& sandbox, uint64_t offset) {
  DSEC_CHECK(check_has(*sandbox, "console"));
  if (!sandbox->live()) {
    return Failure(sandbox->gone());
  }
  const Busy busy(sandbox);
  return sandbox->instance->machine()->read_console(offset);
}

// As a Change, so that no pause comes between two keys, and two texts are not mixed.
Task<Result<>> Devices::use_alone(SandboxPtr sandbox, const Use& use) {
  const Busy busy(sandbox);
  do {
    DSEC_CO_CHECK(co_await pauses_.wake(sandbox));
  } while (sandbox->live() && (sandbox->changing || sandbox->paused()));
  const auto instance = sandbox->instance;
  if (!instance) {
    co_return Failure(sandbox->gone());
  }
  const Change change(sandbox);
  const auto used = co_await use(*instance->machine());
  if (!used) {
    co_await pauses_.sandboxes().check_alive(sandbox);
  }
  co_return used || sandbox->live() ? used : Failure(sandbox->gone(used.error().executed));
}

Task<Result<StepResult>> Devices::send(SandboxPtr sandbox, StepRequest& request, const Use& use) {
  request.rejoinable = false;
  const Steps::Action action = [&](Steps::Attempt) -> Task<Result<Answer>> {
    DSEC_CO_CHECK(co_await use_alone(sandbox, use));
    co_return Answer();
  };
  co_return co_await steps_.perform(sandbox, request, action);
}

Task<Result<StepResult>> Devices::screenshot(SandboxPtr sandbox, const Step& step) {
  DSEC_CO_CHECK(check_has(*sandbox, "screen"));
  std::string png;
  const Use use = [&](Machine& machine) -> Task<Result<>> {
    DSEC_CO_TRY(taken, co_await machine.screenshot());
    png = std::move(taken);
    co_return ok();
  };
  if (step.name.empty()) {
    DSEC_CO_CHECK(co_await use_alone(sandbox, use));
    co_return StepResult{std::move(png)};
  }
  StepRequest request{step, Kind::screenshot};
  const Steps::Action action = [&](Steps::Attempt) -> Task<Result<Answer>> {
    DSEC_CO_CHECK(co_await use_alone(sandbox, use));
    co_return Answer{std::move(png)};
  };
  co_return co_await steps_.perform(sandbox, request, action);
}

Task<Result<StepResult>> Devices::write_console(SandboxPtr sandbox, const std::string& bytes,
                                                const Step& step) {
  DSEC_CO_CHECK(check_has(*sandbox, "console"));
  StepRequest request{step, Kind::console, bytes};
  const Use use = [&](Machine& machine) -> Task<Result<>> {
    co_return machine.write_console(bytes);
  };
  co_return co_await send(sandbox, request, use);
}

Task<Result<StepResult>> Devices::type(SandboxPtr sandbox, const Typing& typing, const Step& step) {
  DSEC_CO_CHECK(check_has(*sandbox, "keyboard"));
  DSEC_CO_TRY(chords, chords_of(typing));
  StepRequest request{step, Kind::keyboard, wire::encode_fields(typing)};
  const Use use = [&](Machine& machine) { return machine.press(chords); };
  co_return co_await send(sandbox, request, use);
}

Task<Result<StepResult>> Devices::point(SandboxPtr sandbox, const Pointing& pointing,
                                        const Step& step) {
  DSEC_CO_CHECK(check_has(*sandbox, "mouse"));
  StepRequest request{step, Kind::mouse, wire::encode_fields(pointing)};
  const Use use = [&](Machine& machine) {
    return machine.point(pointing.x, pointing.y, pointing.button, pointing.gesture);
  };
  co_return co_await send(sandbox, request, use);
}

Task<Result<Fd>> Devices::open_vnc(SandboxPtr sandbox) {
  DSEC_CO_CHECK(check_has(*sandbox, "screen"));
  Fd stream;
  const Use use = [&](Machine& machine) -> Task<Result<>> {
    DSEC_CO_TRY(opened, co_await machine.open_vnc());
    stream = std::move(opened);
    co_return ok();
  };
  DSEC_CO_CHECK(co_await use_alone(sandbox, use));
  co_return std::move(stream);
}

}  // namespace dsec
