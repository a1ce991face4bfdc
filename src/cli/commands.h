// The commands that call a server, and their options as plain values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec::cli {

class Api;
struct Credentials;

// Each command takes some of these.
struct NetworkOptions {
  std::vector<std::string> rules, allowed, denied;
  std::vector<std::string> named_secrets, secret_variables, secret_files;
  std::optional<std::string> private_network, name, record, replay;
  std::vector<std::string> recorded_hosts;
  std::optional<double> mbps, connections_per_s;
};

// Named as in the API. Lists hold NAME=VALUE.
struct SandboxOptions {
  std::string image;
  std::optional<std::string> backend, isolation, firmware, workdir, user, qos, job, key;
  std::optional<int64_t> memory_limit_mb, memory_request_mb, disk_limit_mb, pids_limit;
  std::optional<double> cpu_cores_limit, ttl_running_stop, ttl_paused_stop, lifetime_s, wait_s;
  std::vector<std::string> layers, env, labels, node_labels;
  std::vector<std::string> canaries, protect, editable;
  NetworkOptions network;
  bool dax = false;
  bool no_agent = false;
  bool durable = false;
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

struct SnapshotOptions {
  std::string sandbox_id, name;
  std::vector<std::string> exclude;
  bool keep_traces = false;
  bool replace = false;
};

struct LogOptions {
  std::optional<std::string> sandbox_id, job;
  std::optional<int64_t> from;
  bool full = false;
  bool json = false;
};

struct ReplayOptions {
  NetworkOptions network;
  std::string source;                     // A sandbox's id, or an exported file.
  std::optional<std::string> sandbox_id;  // Whose entries to take from a file.
  std::optional<double> process_wait_s, wait_s;
  bool keep = false;
};

struct PauseOptions {
  std::vector<std::string> ids;
  std::optional<std::string> job;
  bool wait_reclaim = false;
};

struct ForkOptions {
  std::optional<int64_t> count;
  std::optional<std::string> checkpoint;
  std::optional<double> wait_s;
};

struct ImportOptions {
  std::string source, name;
  std::optional<std::string> creds, authfile;
  bool replace = false;
  bool tls_verify = true;
  bool upload = false;
  bool is_layer = false;
  std::optional<std::string> at;     // For a layer.
  std::optional<std::string> label;  // What an upload is listed as, in place of its source.
  Duration server_wait = 30s;        // For a server that is restarting.
};

struct BulkOptions {
  std::optional<std::string> list;
  std::optional<int64_t> jobs;
  std::optional<double> rate_limit_wait_s;
};

// Each of the image commands uses a few of these.
struct ImageOptions {
  std::string reference, file;
  std::optional<std::string> source, name, tag, list;
  std::vector<std::string> names;
  bool all = false;
};

struct GcOptions {
  std::optional<std::string> forget_node;
  bool dry_run = false;
  bool empty_cache = false;
};

// These two give the command's exit code.
Result<int> run_command(Api& api, const SandboxOptions& sandbox, const ProcessOptions& process);
Result<int> exec_command(Api& api, const std::string& id, const ProcessOptions& process);

Result<> create_command(Api& api, const SandboxOptions& options);
Result<> ps_command(Api& api, const ListOptions& options);
Result<> rm_command(Api& api, const RemoveOptions& options);
Result<> env_command(const Credentials& credentials);
Result<> cp_command(Api& api, const CopyOptions& options);
Result<> snapshot_command(Api& api, const SnapshotOptions& options);

Result<> log_command(Api& api, const LogOptions& options);
// Gives 0 if no step differs, 1 if one does, or the code for a signal.
Result<int> replay_command(Api& api, const ReplayOptions& options);

Result<> pause_command(Api& api, const PauseOptions& options);
Result<> resume_command(Api& api, const PauseOptions& options);
Result<> job_command(Api& api, const std::string& job, bool as_json);
Result<> fork_command(Api& api, const std::string& id, const ForkOptions& options, bool as_json);
Result<> checkpoint_create_command(Api& api, const std::string& id, const std::string& name);
Result<> checkpoint_ls_command(Api& api, const std::string& id, bool as_json);
Result<> checkpoint_rm_command(Api& api, const std::string& id,
                               const std::vector<std::string>& names);
Result<> rollback_command(Api& api, const std::string& id, const std::string& checkpoint);

Result<> import_command(Api& api, const ImportOptions& options);
Result<> image_ls_command(Api& api, bool as_json);
Result<> image_inspect_command(Api& api, const std::string& name, bool as_json);
Result<> image_rm_command(Api& api, const std::vector<std::string>& names);
Result<> layer_ls_command(Api& api, bool as_json);
Result<> layer_rm_command(Api& api, const std::vector<std::string>& names);

// These two clean up after a signal, and give the program's exit code.
Result<int> bulk_import_command(Api& api, const BulkOptions& bulk, const ImportOptions& shared);
Result<int> image_export_command(Api& api, const std::string& name, const std::string& file);

Result<> image_verify_command(Api& api, const ImageOptions& options);
Result<> image_warm_command(Api& api, const ImageOptions& options);
Result<> gc_command(Api& api, const GcOptions& options, bool as_json);
Result<> store_status_command(Api& api, bool as_json);

}  // namespace dsec::cli
