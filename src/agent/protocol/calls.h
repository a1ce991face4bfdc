// What the server and a FnCall worker say over their one connection. A worker ends with that
// connection, so both come from the same build, and these may change freely.
//
// Prepare is answered with Ready. Each Call is answered with Called and then, once nothing of the
// call is left, with Ready again. Any answer may be Failed. An Expire may follow a Call,
// and may come too late.
#pragma once

#include "agent/protocol/messages.h"

namespace dsec::protocol {

constexpr std::string_view kCallFolder = "/fncall";
constexpr std::string_view kPythonFile = "main.py";
constexpr uint64_t kLargestArtefacts = 64 * kMiB;
constexpr size_t kMostArtefacts = 1024;
constexpr size_t kLargestCall = 128 * kMiB;
constexpr Duration kBootPatience = 120s;

constexpr Type call_type(uint8_t number) { return static_cast<Type>(160 + number); }

struct Link {
  std::string path;
  std::string target;
  DSEC_WIRE(path, target)
};

struct Prepare {
  static constexpr Type kType = call_type(0);
  std::string python;  // If not empty, calls are forks of this interpreter, should it start.
  std::vector<std::string> preload;
  std::vector<Link> links;
  std::vector<std::string> library_folders;
  DSEC_WIRE(python, preload, links, library_folders)
};

struct Ready {
  static constexpr Type kType = call_type(1);
  std::string warning;
  DSEC_WIRE(warning)
};

struct File {
  std::string path;  // Under kCallFolder.
  std::string content;
  bool executable = false;
  DSEC_WIRE(path, content, executable)
};

struct Call {
  static constexpr Type kType = call_type(2);
  std::vector<std::string> argv;
  bool only_check = false;  // What a warm interpreter needs to know of argv.
  std::vector<std::string> env;
  std::vector<File> files;
  std::string input;
  uint64_t timeout_ms = 0;
  uint64_t max_output_bytes = 0;
  std::vector<std::string> artefacts;  // Patterns for the files to send back after a success.
  bool has_device = false;             // Then Called waits until its process is gone.
  uint64_t most_stall_ms = 0;          // As Run's.
  DSEC_WIRE(argv, only_check, env, files, input, timeout_ms, max_output_bytes, artefacts,
            has_device, most_stall_ms)
};

struct Called {
  static constexpr Type kType = call_type(3);
  Finished finished;
  uint64_t peak_memory_bytes = 0;
  std::vector<File> artefacts;
  bool spent = false;  // The worker takes no more calls, and some of this one may live on.
  DSEC_WIRE(finished, peak_memory_bytes, artefacts, spent)
};

}  // namespace dsec::protocol
