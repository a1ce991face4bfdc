// Completes and checks the settings that only `serve` needs: the cluster's, and TLS.
#pragma once

#include "cli/config.h"

namespace dsec::cli {

Result<> complete_cluster_config(Config& config, const ServeOptions& options);

// `url` is where this machine reaches the server.
Result<std::string> advertised_url(const Config& config, const std::string& url);

}  // namespace dsec::cli
