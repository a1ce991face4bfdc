#include "store/check/trial_tools.h"

#include <sys/mman.h>

#include <atomic>
#include <latch>
#include <random>
#include <thread>

#include "os/file.h"

namespace dsec::store {

std::string noise(size_t size, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::string bytes(size, '\0');
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = generator();
    std::memcpy(&bytes[offset], &word, std::min(sizeof word, size - offset));
  }
  return bytes;
}

Result<> put_as_file(ObjectStore& store, const std::string& key, std::string_view bytes) {
  DSEC_TRY(file, own_fd(memfd_create("trial", MFD_CLOEXEC), "make a file in memory"));
  DSEC_CHECK(write_all(file.get(), bytes));
  return store.put_file(key, file.get(), nullptr);
}

Result<> expect_bytes(ObjectStore& store, const std::string& key, std::string_view bytes) {
  DSEC_TRY(found, store.get(key, bytes.size() + kMiB));
  if (found != bytes) {
    return fail(Code::internal, key, " does not hold what was last written");
  }
  return {};
}

Result<> expect_missing(ObjectStore& store, const std::string& key) {
  const auto status = store.status(key);
  if (status) {
    return fail(Code::internal, key, " is there, and should not be");
  }
  return status.error().code == Code::not_found ? ok() : Failure(status.error());
}

Result<> expect_keys(ObjectStore& store, const std::string& prefix,
                     const std::vector<std::string>& keys) {
  DSEC_TRY(listed, store.list(prefix));
  if (listed != keys) {
    return fail(Code::internal, "the listing of ", prefix, " has ", listed.size(),
                " keys, which are not the ", keys.size(), " that exist");
  }
  return {};
}

Result<> expect_range(ObjectReader& reader, std::string_view whole, uint64_t offset, size_t size) {
  std::string buffer(size, '\0');
  DSEC_TRY(count, reader.read(offset, buffer));
  buffer.resize(count);
  if (buffer != whole.substr(std::min<uint64_t>(offset, whole.size()), size)) {
    return fail(Code::internal, "a read of ", size, " bytes from byte ", offset, " gave ", count,
                " bytes that are not what was written");
  }
  return {};
}

Result<> in_parallel(size_t threads, size_t jobs, const std::function<Result<>(size_t)>& job) {
  std::atomic<bool> has_failed = false;
  Result<> outcome;
  std::latch start(static_cast<ptrdiff_t>(threads));
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (size_t first = 0; first < threads; ++first) {
    workers.emplace_back([&, first] {
      start.arrive_and_wait();
      for (size_t number = first; number < jobs; number += threads) {
        if (auto result = job(number); !result && !has_failed.exchange(true)) {
          outcome = std::move(result);
        }
        if (has_failed) {
          return;
        }
      }
    });
  }
  workers.clear();
  return outcome;
}

}  // namespace dsec::store
