#include "agent/runtime/launch.h"

#include <sys/stat.h>

#include <algorithm>

#include "agent/files/inside.h"
#include "agent/protocol/startup.h"

namespace dsec::agent {
namespace {

bool looks_like_program(const char* path) {
  const auto file = open_inside(path, O_RDONLY);
  struct stat status{};
  char magic[4] = {};
  if (!file || fstat(file->get(), &status) < 0 || (status.st_mode & 0111) == 0 ||
      pread(file->get(), magic, sizeof magic, 0) != sizeof magic) {
    return false;
  }
  const std::string_view start(magic, sizeof magic);
  return start == "\177ELF" || start.starts_with("#!");
}

// The kernel takes at most 128 KiB in one argument, so a longer script travels in pieces.
std::vector<std::string> script_arguments(const std::string& script, const std::string& name) {
  constexpr size_t kPiece = 100'000;
  if (script.size() <= kPiece) {
    return {script};
  }
  std::vector<std::string> arguments = {"eval \"set --;", name};
  for (size_t at = 0; at < script.size(); at += kPiece) {
    arguments.push_back(script.substr(at, kPiece));
    arguments[0] += cat("${", arguments.size() - 2, "}");
  }
  arguments[0] += '"';
  return arguments;
}

void choose_program(const protocol::Program& program, Launch& launch) {
  if (!program.argv.empty() && !program.login) {
    launch.file = program.argv[0];
    launch.argv = program.argv;
    return;
  }
  const ShellProgram shell = find_shell();
  const std::string name = shell.is_bash ? "bash" : "sh";
  launch.file = shell.path;
  launch.argv = {name, program.login ? "-lc" : "-c", "--"};
  auto rest = program.argv.empty() ? script_arguments(program.command, name)
                                   : std::vector<std::string>{"exec \"$@\"", name};
  std::ranges::move(rest, std::back_inserter(launch.argv));
  std::ranges::copy(program.argv, std::back_inserter(launch.argv));
}

}  // namespace

ShellProgram find_shell() {
  for (const char* path : {"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh",
                           "/usr/bin/sh", "/bin/dash", "/bin/ash"}) {
    if (looks_like_program(path)) {
      return {path, std::string_view(path).ends_with("bash")};
    }
  }
  return {"/bin/sh", false};
}

Result<User> user_for(const std::string& name, const Surroundings& surroundings) {
  auto user = find_user(name.empty() ? surroundings.user : name);
  if (!user && name.empty()) {
    return surroundings.first_user;  // The sandbox damaged its own /etc/passwd.
  }
  return user;
}

std::string absolute_path(const std::string& path, const Surroundings& surroundings) {
  if (path.starts_with('/')) {
    return path;
  }
  const std::string& workdir = surroundings.workdir;
  return path.empty() ? workdir : cat(workdir, workdir.ends_with('/') ? "" : "/", path);
}

Result<Fd> directory_for(const std::string& cwd, const Surroundings& surroundings) {
  auto directory = open_inside(absolute_path(cwd, surroundings), O_PATH | O_DIRECTORY);
  if (!directory && cwd.empty()) {
    return open_inside("/", O_PATH | O_DIRECTORY);  // The sandbox removed its own workdir.
  }
  if (!directory) {
    return fail(Code::invalid_request, "cwd ", quote(cwd),
                " is not a folder in the sandbox: ", std::strerror(directory.error().os_error));
  }
  return directory;
}

void set_variable(std::vector<std::string>& env, const std::string& entry) {
  const std::string_view prefix = std::string_view(entry).substr(0, entry.find('=') + 1);
  std::erase_if(env, [&](const std::string& old) { return old.starts_with(prefix); });
  env.push_back(entry);
}

Result<Launch> plan_launch(const protocol::Program& program, const Surroundings& surroundings) {
  DSEC_TRY(user, user_for(program.user, surroundings));
  DSEC_TRY(directory, directory_for(program.cwd, surroundings));
  Launch launch{.user = std::move(user), .directory = std::move(directory)};
  choose_program(program, launch);

  launch.env = {"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                cat("HOSTNAME=", protocol::kHostName), cat("HOME=", launch.user.home)};
  if (!launch.user.name.empty()) {
    launch.env.push_back(cat("USER=", launch.user.name));
    launch.env.push_back(cat("LOGNAME=", launch.user.name));
  }
  if (!launch.user.shell.empty()) {
    launch.env.push_back(cat("SHELL=", launch.user.shell));
  }
  for (const auto* entries : {&surroundings.env, &surroundings.network_env, &program.env}) {
    for (const std::string& entry : *entries) {
      set_variable(launch.env, entry);
    }
  }
  return launch;
}

}  // namespace dsec::agent
