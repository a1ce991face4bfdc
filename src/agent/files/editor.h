// Applies a stream of protocol::Edit to a tree.
#pragma once

#include "agent/files/bytes.h"

namespace dsec::agent {

// No link is followed, so nothing lands outside the folder that an edit names.
Result<> apply_edits(ByteSource& source, const std::string& root);

}  // namespace dsec::agent
