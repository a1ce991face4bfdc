// Recordings in a store. Any thread may call these, and all block.
#pragma once

#include "agent/protocol/wire.h"
#include "store/object_store.h"

namespace dsec::network {

struct Recorded {
  static constexpr uint8_t kVersion = 1;

  uint8_t version = kVersion;
  std::string request;  // Its method and URL, for people.
  uint16_t status = 0;
  std::vector<std::string> headers;  // Names and values in turn.
  uint64_t size = 0;
  std::string digest;  // Of the body.
  DSEC_WIRE(version, request, status, headers, size, digest)
};

struct RecordingSummary {
  std::string name;
  uint64_t responses = 0;
  uint64_t size_bytes = 0;
};

Result<> check_recording_name(std::string_view name);

// `key` is a hash of the request.
Result<std::optional<Recorded>> find_recorded(ObjectStore& store, const std::string& recording,
                                              const std::string& key);
Result<std::unique_ptr<ObjectReader>> open_recorded_body(ObjectStore& store,
                                                         const std::string& recording,
                                                         const Recorded& answer);

// The first answer for a key stays for good. Gives that one.
Result<Recorded> keep_recorded(ObjectStore& store, const std::string& recording,
                               const std::string& key, const Recorded& answer, int body);

Result<std::vector<RecordingSummary>> list_recordings(ObjectStore& store);
Result<std::vector<std::string>> keys_of_recording(ObjectStore& store,
                                                   const std::string& recording);
Result<> remove_recording(ObjectStore& store, const std::string& recording);

}  // namespace dsec::network
