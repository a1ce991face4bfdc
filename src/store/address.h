// The parts of a store's address. complete_address, in object_store.h, is defined with them.
#pragma once

#include "store/object_store.h"

namespace dsec::store {

constexpr std::string_view kS3Scheme = "s3://";

struct S3Location {
  std::string bucket;
  std::string prefix;  // Empty, or ending with a slash.
};

Result<S3Location> parse_s3_location(std::string_view location);

struct S3Endpoint {
  std::string scheme;
  std::string host;  // With its port, if it has one.
  std::string path;  // What comes before "/KEY".
};

// Where the bucket's requests go: under a given endpoint's path, or to its own host at AWS.
Result<S3Endpoint> bucket_endpoint(const StoreAddress& address, const std::string& bucket);

}  // namespace dsec::store
