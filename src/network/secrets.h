// Checks a credential, and finds a configured one's value.
#pragma once

#include "network/messages.h"
#include "network/policy.h"

namespace dsec::network {

// The host is HOST[:PORT] for HTTPS, or has http:// before it. No error shows the value.
Result<Secret> make_secret(std::string_view host, const std::string& header,
                           const std::string& value);

// Blocks.
Result<Secret> read_secret(const ConfiguredSecret& secret);

}  // namespace dsec::network
