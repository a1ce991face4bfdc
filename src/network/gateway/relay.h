// Carries bytes both ways between a sandbox and a server, unread.
#pragma once

#include <functional>

#include "network/gateway/channel.h"

namespace dsec::network {

// Until both have finished. `before_sending`, if any, may read from the sandbox and unread it.
// An error means that the sandbox must be told of a break, and not of an orderly end.
Task<Result<>> relay(Channel& sandbox, Channel& server,
                     std::function<Task<Result<>>()> before_sending = {});

}  // namespace dsec::network
