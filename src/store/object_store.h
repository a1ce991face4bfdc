// Where images are kept: whole objects under keys, in a folder or in an S3 bucket.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec {

struct StoreAddress {
  std::string location;  // An absolute path, or s3://BUCKET[/PREFIX].
  // The rest is for S3. An empty endpoint is AWS's own, and empty keys send no signature.
  std::string endpoint;
  std::string region;
  std::string ca_file;
  std::string access_key;
  std::string secret_key;
  std::string session_token;
};

// Checks and normalises the location, and fills what is empty from the AWS_ variables.
Result<StoreAddress> complete_address(StoreAddress given);

// Reads one object in pieces. This is all that the path of a sandbox's reads needs of a store.
class ObjectReader {
 public:
  virtual ~ObjectReader() = default;

  // Fills `buffer` unless the object ends first, and gives the count. It makes one attempt, and
  // keeps no copy; after a failure, open a new reader. Many threads may call it at once.
  virtual Result<size_t> read(uint64_t offset, std::span<char> buffer) = 0;
};

struct ObjectStatus {
  uint64_t size = 0;
  int64_t modified_at_ms = 0;  // By the store's clock.
};

// Told how many more bytes have gone, from the calling thread. An error ends the upload.
using UploadProgress = std::function<Result<>(uint64_t more_bytes)>;

// Any thread may call any method, and all block. An object appears whole or not at all, and is
// durable and visible to every node when the call returns.
//
// A missing object is not_found. Every other failure is store_unavailable, after a few quick
// retries, with a message that names the store; a full one has os_error ENOSPC.
//
// Keys are dsec's own: letters, digits and . _ - in parts joined by slashes.
class ObjectStore {
 public:
  // Touches nothing. `writer` is the same for all of one node's processes, and for no other node.
  static Result<std::unique_ptr<ObjectStore>> open(const StoreAddress& address,
                                                   const std::string& writer);
  virtual ~ObjectStore() = default;

  // Makes the store's own folder, or checks that its bucket exists. Nothing else makes that
  // folder, so a mount that has gone is never written under.
  virtual Result<> prepare() = 0;

  virtual Result<std::unique_ptr<ObjectReader>> open_reader(const std::string& key) = 0;
  virtual Result<std::string> get(const std::string& key, size_t limit) = 0;
  virtual Result<ObjectStatus> status(const std::string& key) = 0;

  // The whole keys that start with `prefix`, at any depth, sorted. Never from a cache.
  virtual Result<std::vector<std::string>> list(const std::string& prefix) = 0;

  // These two replace what the key had.
  virtual Result<> put(const std::string& key, std::string_view bytes) = 0;
  // The file must never change afterwards: on the same file system it is linked, not copied.
  virtual Result<> put_file(const std::string& key, int file, const UploadProgress& progress) = 0;

  // False if the key has other bytes. Of many callers at once, one succeeds.
  virtual Result<bool> put_new(const std::string& key, std::string_view bytes) = 0;

  // Succeeds if the object is missing.
  virtual Result<> remove(const std::string& key) = 0;

  // Where a store has folders, removes one that no key will be put under again, if it is empty.
  virtual void remove_empty_folder(const std::string&) {}

  // Frees the remains of killed uploads: any writer's that are a day old, and with `own`, where
  // the store can tell, all of this writer's. It must then have none under way.
  virtual Result<> discard_unfinished(bool own) = 0;
};

}  // namespace dsec
