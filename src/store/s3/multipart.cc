#include "store/s3/multipart.h"

#include <sys/stat.h>

#include <deque>
#include <future>

#include "base/crypto.h"
#include "store/keys.h"
#include "store/posix/paths.h"
#include "store/s3/answers.h"

namespace dsec::store {
namespace {

constexpr uint64_t kSmallestPart = 16 * kMiB;
constexpr uint64_t kMostParts = 10000;
constexpr size_t kPartsInFlight = 4;
constexpr int kPartAttempts = 5;  // Giving up on one part wastes all the others.
constexpr Duration kCompletionPatience = 120s;
// Tells this upload's object from an older one with the same key.
constexpr char kMarkHeader[] = "x-amz-meta-upload";

struct Upload {
  Bucket& bucket;
  std::string key;
  int file;
  uint64_t size;
  std::string mark = random_hex(12);
  std::string id;
};

// Gives the ETag.
Result<std::string> put_piece(const Upload& upload, Fields query, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  DSEC_TRY(count, read_at(upload.file, offset, bytes));
  if (count != size) {
    return fail_as(EIO, "the file for ", upload.key, " shrank during its upload");
  }
  const Request request{
      .method = "PUT", .query = std::move(query), .body = bytes, .patience = kWritePatience};
  const auto attempt = [&] { return upload.bucket.demand(upload.key, request); };
  DSEC_TRY(answer, with_retries(attempt, kPartAttempts));
  return std::string(answer.header("etag"));
}

Result<std::string> begin(const Upload& upload) {
  DSEC_TRY(answer, upload.bucket.demand(upload.key, {.method = "POST",
                                                     .query = {{"uploads", ""}},
                                                     .headers = {{kMarkHeader, upload.mark}},
                                                     .patience = kWritePatience}));
  return parse_upload_id(answer.body);
}

Result<std::vector<std::string>> put_parts(const Upload& upload, UploadMeter& meter) {
  const uint64_t part_size = part_size_for(upload.size);
  const uint64_t part_count = (upload.size + part_size - 1) / part_size;
  const auto put_part = [&](uint64_t index) {
    const uint64_t offset = index * part_size;
    return put_piece(upload, {{"partNumber", cat(index + 1)}, {"uploadId", upload.id}}, offset,
                     std::min(part_size, upload.size - offset));
  };
  std::vector<std::string> tags;
  std::deque<std::future<Result<std::string>>> in_flight;  // An early return waits for these.
  while (tags.size() < part_count) {
    while (in_flight.size() < kPartsInFlight && tags.size() + in_flight.size() < part_count) {
      // With both policies, a part is sent from this thread if no other can be started.
      in_flight.push_back(std::async(std::launch::async | std::launch::deferred, put_part,
                                     tags.size() + in_flight.size()));
    }
    DSEC_TRY(tag, in_flight.front().get());
    in_flight.pop_front();
    tags.push_back(std::move(tag));
    DSEC_CHECK(meter.reach(std::min(tags.size() * part_size, upload.size)));
  }
  return tags;
}

Result<> complete(const Upload& upload, const std::string& part_list) {
  const Request request{.method = "POST",
                        .query = {{"uploadId", upload.id}},
                        .headers = {{"content-type", "application/xml"}},
                        .body = part_list,
                        .patience = kCompletionPatience};
  DSEC_TRY(answer, upload.bucket.send(upload.key, request));
  if (answer.status == 200 && confirms_completion(answer.body)) {
    return {};
  }
  // An earlier attempt may have completed it, with an answer that was lost.
  const auto present = upload.bucket.demand(upload.key, {.method = "HEAD"});
  if (present && present->header(kMarkHeader) == upload.mark) {
    return {};
  }
  return upload.bucket.refused(upload.key, request, answer);
}

Result<> abort_upload(Bucket& bucket, const std::string& key, const std::string& id) {
  const Request request{.method = "DELETE", .query = {{"uploadId", id}}};
  DSEC_TRY(answer, bucket.send(key, request));
  if (answer.status / 100 != 2 && error_code(answer) != "NoSuchUpload") {
    return bucket.refused(key, request, answer);
  }
  return {};
}

Result<> put_and_complete(const Upload& upload, UploadMeter& meter) {
  DSEC_TRY(tags, put_parts(upload, meter));
  const std::string part_list = format_part_list(tags);
  return with_retries([&] { return complete(upload, part_list); }, kPartAttempts);
}

}  // namespace

uint64_t part_size_for(uint64_t size) { return std::max(kSmallestPart, (size / kMostParts) + 1); }

Result<> upload_file(Bucket& bucket, const std::string& key, int file, UploadMeter& meter) {
  struct stat status{};
  DSEC_SYS(fstat(file, &status), "examine the file to store");
  Upload upload{bucket, key, file, static_cast<uint64_t>(status.st_size)};
  if (upload.size <= kSmallestPart) {
    // Told first, so that an upload which the caller stops leaves no object.
    DSEC_CHECK(meter.reach(upload.size));
    DSEC_CHECK(put_piece(upload, {}, 0, upload.size));
    return {};
  }
  DSEC_TRY(id, with_retries([&] { return begin(upload); }));
  upload.id = id;
  auto done = put_and_complete(upload, meter);
  if (!done) {  // If this fails too, abort_old_uploads frees the parts later.
    std::ignore = with_retries([&] { return abort_upload(bucket, key, upload.id); });
  }
  return done;
}

Result<> abort_old_uploads(Bucket& bucket) {
  const int64_t day_ago = unix_millis() - std::chrono::milliseconds(24h).count();
  Fields markers;
  while (true) {
    Request request{.query = markers, .patience = kListPatience};
    request.query.insert({{"uploads", ""}, {"prefix", bucket.prefix()}});
    DSEC_TRY(answer, bucket.demand("", request));
    DSEC_TRY(page, parse_upload_page(answer.body));
    for (const auto& [whole_key, id, started_at_ms] : page.uploads) {
      if (!whole_key.starts_with(bucket.prefix()) || started_at_ms.value_or(day_ago) >= day_ago) {
        continue;
      }
      // Without an id, the request would delete the object itself.
      if (const std::string key = whole_key.substr(bucket.prefix().size());
          check_key(key) && !id.empty()) {
        DSEC_CHECK(abort_upload(bucket, key, id));
      }
    }
    if (page.next_markers.empty() || page.next_markers == markers) {
      return {};
    }
    markers = page.next_markers;
  }
}

}  // namespace dsec::store
