// A folder of the sandbox as a tar stream.
#pragma once

#include "agent/files/bytes.h"

namespace dsec::agent {

// Sockets and devices are left out. Links are not followed, except in `path` itself. Of "/",
// the folders /proc, /sys and /dev come empty.
Result<> pack_folder(const std::string& path, ByteSink& sink);

// Makes `path` if need be. No entry can reach outside it.
Result<> unpack_folder(ByteSource& source, const std::string& path);

}  // namespace dsec::agent
