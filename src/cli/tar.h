// Folders as streamed tar archives.
#pragma once

#include <functional>
#include <string>

#include "os/fd.h"

namespace dsec::cli {

using ByteSink = std::function<Result<>(std::string_view)>;
// Gives the next piece, valid until the next call. Empty at the end.
using ByteSource = std::function<Result<std::string_view>()>;
// Told the name of each device, pipe or socket, which are left out.
using SkipSink = std::function<void(const std::string&)>;

// The folder's content, with names relative to it. No link is followed.
Result<> pack_folder(int folder, const ByteSink& sink, const SkipSink& skipped);

// All that an import keeps of a folder: owners, hard links, xattrs and exact times too.
Result<> pack_root(Fd folder, const ByteSink& sink);

// A line for each entry of a hostile archive, sorted by name, with its mode, owner and content's
// hash. Times are left out, so that two runs of the same work give the same text.
Result<std::string> list_archive(const ByteSource& source);

// Unpacks a hostile archive. Nothing lands outside the folder: no link is followed, whether the
// archive made it or it was there, and no file is written through an old name. Owners, and setuid,
// setgid and sticky bits, are dropped, and the umask applies.
Result<> unpack_folder(const ByteSource& source, int folder, const SkipSink& skipped);

}  // namespace dsec::cli
