// The certificates and settings that a sandbox's network needs.
#pragma once

#include "agent/protocol/messages.h"

namespace dsec::agent {

// Puts them in protocol::kFurnishedFolder. A program that is reading one keeps the old.
Result<> place_files(const std::vector<protocol::FurnishedFile>& files);

}  // namespace dsec::agent
