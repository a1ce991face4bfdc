// The commands that call a server, and their options as plain values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace dsec::cli {

class Api;
struct Credentials;

// Named as in the API. Lists hold NAME=VALUE.
struct SandboxOptions {
  std::string image;
  std::optional<std::string> backend, workdir, user, qos, job, key;
  std::optional<int64_t> memory_limit_mb, memory_request_mb, disk_limit_mb, pids_limit;
  std::optional<double> cpu_cores_limit, ttl_running_stop, wait_s;
  std::vector<std::string> env, labels, network_rules;
};

struct ProcessOptions {
  std::vector<std::string> argv;  // Empty: an interactive shell.
  std::vector<std::string> env;
  std::optional<std::string> cwd, user;
  std::optional<double> timeout_s;
  bool terminal = false;
};

struct ListOptions {
  std::optional<std::string> job, key, state;
  std::vector<std::string> labels;
  bool all = false;
  bool quiet = false;
  bool json = false;
};

struct RemoveOptions {
  std::vector<std::string> ids;
  std::optional<std::string> job;
};

struct CopyOptions {
  std::string source, destination;
  std::optional<std::string> user;
};

struct ImportOptions {
  std::string source, name;
  std::optional<std::string> creds, authfile;
  bool replace = false;
  bool tls_verify = true;
};

// These two give the command's exit code.
Result<int> run_command(Api& api, const SandboxOptions& sandbox, const ProcessOptions& process);
Result<int> exec_command(Api& api, const std::string& id, const ProcessOptions& process);

Result<> create_command(Api& api, const SandboxOptions& options);
Result<> ps_command(Api& api, const ListOptions& options);
Result<> rm_command(Api& api, const RemoveOptions& options);
Result<> env_command(const Credentials& credentials);
Result<> cp_command(Api& api, const CopyOptions& options);

Result<> image_import_command(Api& api, const ImportOptions& options);
Result<> image_ls_command(Api& api, bool as_json);
Result<> image_rm_command(Api& api, const std::vector<std::string>& names);

}  // namespace dsec::cli
