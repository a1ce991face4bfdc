// Shows the server a microVM's files, so that it can pack a snapshot as it does a container's.
#pragma once

#include "agent/protocol/guest.h"

namespace dsec::agent {

Result<protocol::Found> look(const protocol::Look& request);
Result<protocol::Part> fetch(const protocol::Fetch& request);

}  // namespace dsec::agent
