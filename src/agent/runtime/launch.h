// Works out exactly what to execute for a request: which file, as whom, where, with what.
#pragma once

#include "agent/protocol/messages.h"
#include "agent/runtime/identity.h"
#include "agent/runtime/surroundings.h"

namespace dsec::agent {

struct ShellProgram {
  std::string path;
  bool is_bash = false;
};

struct Launch {
  std::string file;  // Looked up in PATH unless it has a slash.
  std::vector<std::string> argv;
  std::vector<std::string> env;
  User user;
  Fd directory;
};

// The first of bash and sh that is there and looks like a program. Failing that, /bin/sh.
ShellProgram find_shell();

// The named user, or with no name the sandbox's own.
Result<User> user_for(const std::string& name, const Surroundings& surroundings);

// The named folder, or with no name the sandbox's workdir.
Result<Fd> directory_for(const std::string& cwd, const Surroundings& surroundings);

// A relative path starts at the sandbox's workdir.
std::string absolute_path(const std::string& path, const Surroundings& surroundings);

Result<Launch> plan_launch(const protocol::Program& program, const Surroundings& surroundings);

// Sets NAME=VALUE, in place of an earlier value.
void set_variable(std::vector<std::string>& env, const std::string& entry);

}  // namespace dsec::agent
