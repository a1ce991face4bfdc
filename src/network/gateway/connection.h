// The life of one connection that the rules allow, from its first packet to its end.
#pragma once

#include "network/gateway/services.h"

namespace dsec::network {

Task<> serve_connection(Services& services, FlowPtr flow, std::string syn);

}  // namespace dsec::network
