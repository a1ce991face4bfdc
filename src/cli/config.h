// The server's settings: defaults, then the TOML file, then flags.
#pragma once

#include "api/sandbox_fusion/service.h"
#include "backend/vm/vm_backend.h"
#include "cli/server_commands.h"
#include "cluster/settings.h"
#include "node/fncall/policy.h"
#include "node/node.h"

namespace dsec::cli {

struct Config {
  std::string listen = "127.0.0.1:7420";
  NodeOptions node{.state_directory = "/var/lib/dsec"};
  ContainerOptions container;
  VmOptions vm;
  FnCallPolicy fncall;
  cluster::Settings cluster;
  http::TlsFiles tls;
  StoreAddress store;  // As written; load_config puts it in `node`.
  std::string log_format = "text";
  std::string log_requests = "failed";
  api::sandbox_fusion::Settings sandbox_fusion;
};

// `origin` names the text in messages.
Result<Config> parse_config(std::string_view text, const std::string& origin);

// The state directory comes back absolute, with links resolved.
Result<Config> load_config(const ServeOptions& options);

}  // namespace dsec::cli
