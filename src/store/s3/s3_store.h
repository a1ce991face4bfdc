// A store in an S3 bucket, at AWS or on any server that has conditional writes.
#pragma once

#include "store/object_store.h"

namespace dsec::store {

// open_reader asks the server nothing, so it is the first read that finds an object missing.
Result<std::unique_ptr<ObjectStore>> open_s3_store(const StoreAddress& address);

}  // namespace dsec::store
