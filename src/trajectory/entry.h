// What a trajectory holds. All of it is stored in wire form: add values and fields at the end.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::trajectory {

// Each comment names the type of the request, and that of the result if there is one.
enum class Kind : uint8_t {
  create,      // Creation
  command,     // protocol::Run, protocol::Finished
  start,       // protocol::Start, protocol::ProcessState
  input,       // protocol::Input
  signal,      // protocol::Signal
  resize,      // protocol::Resize
  kill,        // protocol::Kill
  transfer,    // protocol::Transfer, Content
  memo,        // Memo, JSON
  model,       // ModelRequest, ModelReply
  snapshot,    // SnapshotRequest, Snapshot
  checkpoint,  // Its name, Checkpointed
  rollback,    // The checkpoint's name
  fork,        // ForkRequest, Forked
  pause,       // These three have a reason's name.
  resume,
  stop,
  exit,        // protocol::Watch, ProcessEnd
  console,     // The input
  screenshot,  // Nothing, a PNG file
  keyboard,    // Typing
  mouse,       // Pointing
  audit,       // audit::Rules
  verify,      // VerifyRequest, Verified
  network,     // network::RuleTexts
};
constexpr Kind kLastKind = Kind::network;

// Logged before the work starts.
struct Intent {
  Kind kind = Kind::create;
  std::string step;         // Empty: none.
  std::string fingerprint;  // What a repeat of the step must match.
  uint64_t at_ms = 0;
  uint64_t longest_ms = 0;
  std::string request;
  DSEC_WIRE(kind, step, fingerprint, at_ms, longest_ms, request)
};

enum class Verdict : uint8_t {
  succeeded,
  failed,
  withdrawn,  // It failed and had no effect, so its step is free again.
};

// Logged before anyone is told.
struct Conclusion {
  Verdict verdict = Verdict::succeeded;
  std::string bytes;             // The result, or a protocol::Failed.
  std::vector<uint64_t> masked;  // Where in `bytes` the API key was.
  DSEC_WIRE(verdict, bytes, masked)
};

Conclusion conclusion_of(const Error& error, Verdict verdict);
Error error_of(const Conclusion& conclusion);

struct Memo {
  std::string name;
  std::string input;  // JSON, or empty.
  DSEC_WIRE(name, input)
};

struct Entry {
  uint64_t index = 0;
  Intent intent;
  std::optional<Conclusion> conclusion;
  std::string hash;  // Of its last record: 32 bytes.
};

}  // namespace dsec::trajectory
