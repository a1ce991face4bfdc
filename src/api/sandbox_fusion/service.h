// SandboxFusion's POST /run_code, for a listener of its own that asks for no key.
#pragma once

#include "http/server.h"

namespace dsec::api::sandbox_fusion {

struct Settings {
  std::string listen;  // Empty: it is off.
  std::string image = "base";
  std::vector<std::string> layers;
  std::string project;  // Empty: root.
  double wait_s = 300;
  double heartbeat_s = 5;
};

// Each request becomes a POST /v1/fncalls with that key, given to `api` in memory. Together they
// hold at most `max_held_bytes` of bodies.
http::Handlers make_handlers(Settings settings, http::Handlers api, std::string api_key,
                             uint64_t max_held_bytes);

}  // namespace dsec::api::sandbox_fusion
