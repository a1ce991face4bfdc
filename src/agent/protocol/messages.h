// What the server and a sandbox's agent say to each other. Each request has a connection of its
// own, and any request may be answered with Failed. Old agents outlive an upgrade, and results
// are stored in this form: add types, values and fields at the end, and change none.
#pragma once

#include "agent/protocol/wire.h"
#include "base/units.h"

namespace dsec::protocol {

constexpr size_t kLargestRequest = 24 * kMiB;
constexpr size_t kLargestChunk = 256 * kKiB;
constexpr size_t kMostRunning = 256;
constexpr size_t kMostShells = 64;
// How long Input waits for a process to read what came before.
constexpr Duration kInputPatience = 30s;

enum class Type : uint8_t {
  done,
  failed,
  data,
  run,
  began,
  finished,
  forget,
  start,
  list,
  processes,
  watch,
  output,
  input,
  signal,
  resize,
  kill,
  transfer,
  limit_writes,
  hold,
  set_env,
  furnish,
  expire,
  equip,
  // 64 and up belong to guest.h, and 128 and up to a backend's own start-up.
};

enum class Outcome : uint8_t { exited, signaled, timed_out, out_of_memory };

struct Done {
  static constexpr Type kType = Type::done;
  DSEC_WIRE()
};

struct Failed {
  static constexpr Type kType = Type::failed;
  Code code = Code::internal;
  std::string message;
  Executed executed = Executed::no;
  DSEC_WIRE(code, message, executed)
};

inline Failed failed(const Error& error) { return {error.code, error.message, error.executed}; }

struct Program {
  std::string command;  // Used if argv is empty.
  std::vector<std::string> argv;
  bool login = false;
  bool merge_stderr = false;
  std::vector<std::string> env;  // NAME=VALUE
  std::string cwd;
  std::string user;
  DSEC_WIRE(command, argv, login, merge_stderr, env, cwd, user)
};

// Answered with Began if it had to queue for a shell, and then with Finished.
struct Run {
  static constexpr Type kType = Type::run;
  // The agent runs each token once, and holds its result until Forget. Zero: no token.
  uint64_t token = 0;
  Program program;
  std::string shell;
  std::string input;
  uint64_t timeout_ms = 0;
  uint64_t max_output_bytes = 0;
  bool only_rejoin = false;  // Nothing starts if the token is new.
  // The server keeps the time, and sends Expire. The agent ends it by itself only `most_stall_ms`
  // after its timeout.
  bool fair = false;
  uint64_t most_stall_ms = 0;
  DSEC_WIRE(token, program, shell, input, timeout_ms, max_output_bytes, only_rejoin, fair,
            most_stall_ms)
};

// Sent on Run's connection: it has no more time than its timeout. No answer.
struct Expire {
  static constexpr Type kType = Type::expire;
  DSEC_WIRE()
};

// Carries the descriptors of new cgroups for a container's work, as Activate does from kWorkCgroup
// on. Answered with Done.
struct Equip {
  static constexpr Type kType = Type::equip;
  DSEC_WIRE()
};

struct Began {
  static constexpr Type kType = Type::began;
  DSEC_WIRE()
};

struct Finished {
  static constexpr Type kType = Type::finished;
  Outcome outcome = Outcome::exited;
  uint8_t exit_code = 0;
  std::string out;
  std::string err;
  bool truncated = false;
  bool shell_reset = false;
  uint64_t wall_us = 0;
  uint64_t cpu_us = 0;
  bool stall_known = true;  // The server sets these two.
  uint64_t stalled_us = 0;
  uint32_t oom_kills = 0;
  uint64_t output_bytes = 0;  // With what was not kept.
  DSEC_WIRE(outcome, exit_code, out, err, truncated, shell_reset, wall_us, cpu_us, stall_known,
            stalled_us, oom_kills, output_bytes)
};

// Sent on Run's connection once the result is stored. No answer.
struct Forget {
  static constexpr Type kType = Type::forget;
  DSEC_WIRE()
};

// Starts a background process. Answered with Processes, holding that one.
struct Start {
  static constexpr Type kType = Type::start;
  Program program;
  uint64_t timeout_ms = 0;  // Zero: none.
  bool keep_output = false;
  uint16_t rows = 0;  // Zero: no terminal.
  uint16_t columns = 0;
  uint64_t token = 0;     // A repeat of it gets the same process.
  uint32_t least_id = 0;  // So that a sandbox that has moved gives no id twice.
  bool no_input = false;
  bool awaits_reader = false;  // For a while, nothing is dropped before its first Watch.
  DSEC_WIRE(program, timeout_ms, keep_output, rows, columns, token, least_id, no_input,
            awaits_reader)
};

struct ProcessState {
  uint32_t id = 0;
  uint32_t pid = 0;
  bool running = false;
  Outcome outcome = Outcome::exited;
  uint8_t exit_code = 0;
  DSEC_WIRE(id, pid, running, outcome, exit_code)
};

struct List {
  static constexpr Type kType = Type::list;
  DSEC_WIRE()
};

struct Processes {
  static constexpr Type kType = Type::processes;
  std::vector<ProcessState> all;
  DSEC_WIRE(all)
};

// Answered with Done, any number of Output, and Processes when it has ended.
struct Watch {
  static constexpr Type kType = Type::watch;
  uint32_t process = 0;
  uint64_t offset = 0;
  bool resumes = false;  // In place of an offset: from the first byte that no reader was sent.
  DSEC_WIRE(process, offset, resumes)
};

struct Output {
  static constexpr Type kType = Type::output;
  bool is_stderr = false;
  uint64_t offset = 0;
  std::string bytes;
  DSEC_WIRE(is_stderr, offset, bytes)
};

// These four are answered with Done. The repeat of a token has no effect.
struct Input {
  static constexpr Type kType = Type::input;
  uint32_t process = 0;
  std::string bytes;
  bool close = false;
  uint64_t token = 0;
  DSEC_WIRE(process, bytes, close, token)
};

struct Signal {
  static constexpr Type kType = Type::signal;
  uint32_t process = 0;
  uint8_t number = 0;
  uint64_t token = 0;
  DSEC_WIRE(process, number, token)
};

struct Resize {
  static constexpr Type kType = Type::resize;
  uint32_t process = 0;
  uint16_t rows = 0;
  uint16_t columns = 0;
  DSEC_WIRE(process, rows, columns)
};

struct Kill {
  static constexpr Type kType = Type::kill;
  uint32_t process = 0;
  DSEC_WIRE(process)
};

// Answered with Done. Then the content flows as frames of Type::data, whose payload is raw bytes,
// ending with an empty one. An upload is answered with a second Done.
struct Transfer {
  static constexpr Type kType = Type::transfer;
  bool upload = false;
  bool folder = false;
  std::string path;
  std::string user;
  bool has_mode = false;
  uint16_t mode = 0;
  bool edits = false;  // An upload of what edits.h describes.
  DSEC_WIRE(upload, folder, path, user, has_mode, mode, edits)
};

// Makes every process's writes to files fail, or work again. Answered with Done.
struct LimitWrites {
  static constexpr Type kType = Type::limit_writes;
  bool blocked = false;
  DSEC_WIRE(blocked)
};

// Stops every deadline's clock while the work is frozen, or starts it again. Answered with Done.
struct Hold {
  static constexpr Type kType = Type::hold;
  bool held = false;
  DSEC_WIRE(held)
};

// Replaces the environment that commands start from. Answered with Done.
struct SetEnv {
  static constexpr Type kType = Type::set_env;
  std::vector<std::string> env;
  DSEC_WIRE(env)
};

// In memory, so that no snapshot holds its files.
constexpr std::string_view kFurnishedFolder = "/dev/shm/.dsec";

struct FurnishedFile {
  std::string name;
  std::string content;
  DSEC_WIRE(name, content)
};

// Gives programs what they need to use the network. The variables replace those of the last such
// request, and override the image's. Answered with Done.
struct Furnish {
  static constexpr Type kType = Type::furnish;
  std::vector<std::string> env;
  std::vector<FurnishedFile> files;
  DSEC_WIRE(env, files)
};

// The expected answer, or the error that a Failed in its place carries.
template <class Message>
Result<Message> decode_answer(const wire::Frame& frame) {
  if (!wire::holds<Failed>(frame)) {
    return wire::decode<Message>(frame);
  }
  DSEC_TRY(failure, wire::decode<Failed>(frame));
  return Failure(Error{failure.code, std::move(failure.message), failure.executed});
}

}  // namespace dsec::protocol
