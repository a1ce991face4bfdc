// Reading and writing one file of the sandbox.
#pragma once

#include <sys/types.h>

#include "agent/files/bytes.h"

namespace dsec::agent {

// An upload has a name that starts so, until it is whole.
constexpr std::string_view kDraftPrefix = ".dsec-";

Result<> send_file(const std::string& path, ByteSink& sink);

// The file appears whole or not at all, wherever the user may make a file beside it.
Result<> receive_file(ByteSource& source, const std::string& path, std::optional<mode_t> mode);

// Copies all of `source` into a descriptor. `path` is for messages.
Result<> copy_into(int file, ByteSource& source, const std::string& path);

// Copies up to `most` bytes, and says how many there were.
Result<uint64_t> copy_from(int file, ByteSink& sink, uint64_t most, const std::string& path);

}  // namespace dsec::agent
