// AWS Signature Version 4. It is made here, so that it does not depend on libcurl's version.
#pragma once

#include "store/object_store.h"
#include "store/s3/transport.h"

namespace dsec::store {

// These give the one spelling that is both sent and signed.
std::string encode_path(std::string_view path);
std::string encode_query(const Fields& query);

// The Authorization header. It covers the host and x-amz- headers, which must include x-amz-date
// and x-amz-content-sha256.
std::string authorization(const StoreAddress& address, std::string_view path,
                          const Request& request);

}  // namespace dsec::store
