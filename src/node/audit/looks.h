// One look at a sandbox: its files and the kernel's counters, read off the event loop.
#pragma once

#include "image/sandbox_file.h"
#include "node/audit/watch.h"
#include "node/stacks.h"

namespace dsec {

// It outlasts the sandbox's stop.
struct Subject {
  SandboxPtr sandbox;
  WatchPtr watch;
  std::shared_ptr<Instance> instance;
  StackPtr stack;
};

class Looks {
 public:
  Looks(StateStore& store, Stacks& stacks, Findings& findings)
      : store_(store), stacks_(stacks), findings_(findings) {}

  // Reads the watch's baseline, unless it has one.
  Task<Result<>> load(const Subject& subject);
  Task<> save_tally(const Subject& subject);

  // Does nothing if a look is under way. It ends with the watch's `looking`.
  void start(const Subject& subject);
  // Ends with a look that began after the call, unless none is needed. False if it is late.
  Task<bool> catch_up(const Subject& subject, Deadline deadline);

  Task<Result<audit::Baseline>> take_baseline(const Subject& subject, const audit::Rules& rules);

  // For opening canaries, which a step waits for.
  Workers& openers() { return openers_; }

 private:
  struct Sight;

  Task<> look(Subject subject, Span span);
  Task<Result<Sight>> gather(const Subject& subject, bool quickly);
  static Task<Result<image::OpenRoot>> reach_files(const Subject& subject);
  void report(const Subject& subject, const Span& span, Sight& sight);

  StateStore& store_;
  Stacks& stacks_;
  Findings& findings_;
  // A step waits for quick looks alone, so vast trees and silent guests hold up nobody else.
  Workers quick_{"dsec-audit", std::clamp(std::thread::hardware_concurrency() / 4, 2U, 16U)};
  Workers openers_{"dsec-canary", 4};
  Workers slow_{"dsec-audit-slow", 4};
  Workers guests_{"dsec-audit-vm", 4};
};

}  // namespace dsec
