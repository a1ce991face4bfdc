// Runs the agent's built-in programs on files, and puts what they print into E2B's forms.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b {

// A sandbox's files, as one user sees them.
struct Files {
  Call& call;
  SandboxPtr sandbox;
  std::string user;

  protocol::Program program(std::vector<std::string> argv) const {
    return {.argv = std::move(argv), .cwd = "/", .user = user};
  }

  // Gives the objects that it has printed.
  Task<Result<std::vector<json::object>>> run(std::vector<std::string> argv) const;
  Task<Result<json::object>> run_for_one(std::vector<std::string> argv) const;

  // In E2B a relative path starts at the user's home.
  Task<Result<std::string>> absolute(std::string path) const;
};

// For a request of the Connect protocol.
Task<Result<Files>> files_of(Call& call);

Error builtin_failure(protocol::Outcome outcome, uint8_t exit_code, std::string_view complaint);

// A file's metadata are its extended attributes under this.
constexpr std::string_view kMetadataPrefix = "e2b.";

json::object entry_view(const json::object& entry);
std::string last_name_of(std::string_view path);

}  // namespace dsec::api::e2b
