// A store in a folder: on a local disk, 3FS, Lustre or NFS. It uses only what 3FS supports.
#pragma once

#include "store/object_store.h"

namespace dsec::store {

// It keeps no descriptor between calls, so it works again once a lost mount is back.
std::unique_ptr<ObjectStore> open_posix_store(const std::string& root, const std::string& writer);

}  // namespace dsec::store
