// A VM's console, screen, keyboard and mouse. What is sent to them is a step.
#pragma once

#include "backend/machine.h"
#include "node/pauses.h"
#include "node/steps.h"

namespace dsec {

// These two are stored in wire form.
struct Typing {
  std::string text;
  std::vector<std::string> keys;  // In place of text.
  DSEC_WIRE(text, keys)
};

struct Pointing {
  uint32_t x = 0;
  uint32_t y = 0;
  Button button = Button::none;
  Gesture gesture = Gesture::click;
  DSEC_WIRE(x, y, button, gesture)
};

class Devices {
 public:
  Devices(Steps& steps, Pauses& pauses) : steps_(steps), pauses_(pauses) {}

  // Does not resume it.
  static Result<ConsoleText> read_console(const SandboxPtr& sandbox, uint64_t offset);

  // The bytes of a screenshot are a PNG file. With no step it is not logged.
  Task<Result<StepResult>> screenshot(SandboxPtr sandbox, const Step& step);
  Task<Result<StepResult>> write_console(SandboxPtr sandbox, const std::string& bytes,
                                         const Step& step);
  Task<Result<StepResult>> type(SandboxPtr sandbox, const Typing& typing, const Step& step);
  Task<Result<StepResult>> point(SandboxPtr sandbox, const Pointing& pointing, const Step& step);

  // A stream that speaks RFB, until the VM is paused or ends.
  Task<Result<Fd>> open_vnc(SandboxPtr sandbox);

 private:
  using Use = std::function<Task<Result<>>(Machine&)>;

  Task<Result<>> use_alone(SandboxPtr sandbox, const Use& use);
  Task<Result<StepResult>> send(SandboxPtr sandbox, StepRequest& request, const Use& use);

  Steps& steps_;
  Pauses& pauses_;
};

}  // namespace dsec
