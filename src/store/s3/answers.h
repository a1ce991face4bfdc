// What an S3 server's answers mean. Nothing here does any I/O.
#pragma once

#include <optional>

#include "store/object_store.h"
#include "store/s3/transport.h"

namespace dsec::store {

// From the body, such as "NoSuchKey". Empty if it is not an S3 error.
std::string error_code(const Answer& answer);

// For an answer that is not the expected one. Only NoSuchKey is not_found, and os_error says
// whether a retry could help.
Failure refusal(const Answer& answer, const StoreAddress& address);

// How many bytes a ranged read gave, if they are exactly those that were asked for. The status
// must be 2xx or 416.
Result<size_t> check_range(const Answer& answer, uint64_t offset, size_t size);

Result<ObjectStatus> parse_status(const Answer& answer);

struct KeyPage {
  std::vector<std::string> keys;
  std::string next_token;  // Empty on the last page.
};

Result<KeyPage> parse_key_page(std::string_view xml);

struct UnfinishedUpload {
  std::string key;
  std::string id;
  std::optional<int64_t> started_at_ms;
};

struct UploadPage {
  std::vector<UnfinishedUpload> uploads;
  Fields next_markers;  // Empty on the last page.
};

Result<UploadPage> parse_upload_page(std::string_view xml);

Result<std::string> parse_upload_id(std::string_view xml);
std::string format_part_list(const std::vector<std::string>& tags);
bool confirms_completion(std::string_view xml);

}  // namespace dsec::store
