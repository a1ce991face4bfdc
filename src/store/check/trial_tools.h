// What the trials of a store are made of: data, expectations and threads.
#pragma once

#include "store/object_store.h"

namespace dsec::store {

// Several parts on S3, the last of them short.
constexpr uint64_t kLargeSize = (33 * kMiB) + 12345;

// The same for the same seed, and incompressible.
std::string noise(size_t size, uint64_t seed);

Result<> put_as_file(ObjectStore& store, const std::string& key, std::string_view bytes);

Result<> expect_bytes(ObjectStore& store, const std::string& key, std::string_view bytes);
Result<> expect_missing(ObjectStore& store, const std::string& key);
Result<> expect_keys(ObjectStore& store, const std::string& prefix,
                     const std::vector<std::string>& keys);

// `whole` is what the object should hold.
Result<> expect_range(ObjectReader& reader, std::string_view whole, uint64_t offset, size_t size);

// Runs `job` for each number below `jobs`, on threads that start together. Stops at an error.
Result<> in_parallel(size_t threads, size_t jobs, const std::function<Result<>(size_t)>& job);

}  // namespace dsec::store
