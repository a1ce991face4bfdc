// A port on this machine's loopback, each of whose connections gets a tunnel through the API.
#pragma once

#include "cli/api_client.h"

namespace dsec::cli {

struct LocalPort {
  std::string listen;        // HOST:PORT
  Call open;                 // With an Upgrade header.
  bool tries_first = false;  // So that a mistake shows at the start, and not in the client.
  size_t most_connections = 0;
  std::string client;  // What to call one: "a viewer".
  std::string warning;
};

// Prints the address. Runs until a signal, and gives the code for it.
Result<int> serve_local_port(Api& api, const LocalPort& port);

}  // namespace dsec::cli
