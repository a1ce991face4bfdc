#include "store/s3/s3_store.h"

#include <algorithm>
#include <set>

#include "store/keys.h"
#include "store/s3/answers.h"
#include "store/s3/multipart.h"

namespace dsec::store {
namespace {

// Racing conditional writes can all be told to try again.
constexpr int kConditionalAttempts = 5;

class RangeReader final : public ObjectReader {
 public:
  RangeReader(std::shared_ptr<Bucket> bucket, std::string key)
      : bucket_(std::move(bucket)), key_(std::move(key)) {}

  Result<size_t> read(uint64_t offset, std::span<char> buffer) override {
    if (buffer.empty()) {
      return 0;
    }
    return blame_store(bucket_->address().location, fetch(offset, buffer));
  }

 private:
  Result<size_t> fetch(uint64_t offset, std::span<char> buffer) {
    const std::string range = cat("bytes=", offset, '-', offset + buffer.size() - 1);
    const Request request{.headers = {{"range", range}}, .limit = 0, .range = buffer};
    DSEC_TRY(answer, bucket_->send(key_, request));
    if (answer.status / 100 != 2 && answer.status != 416) {
      return bucket_->refused(key_, request, answer);
    }
    auto count = check_range(answer, offset, buffer.size());
    if (!count) {
      return fail_within(count.error(), key_);
    }
    if (*count > 0 && !is_same_object(answer.header("etag"))) {
      return fail_as(ESTALE, key_, " was replaced while it was being read");
    }
    return count;
  }

  bool is_same_object(std::string_view tag) {
    const std::lock_guard lock(mutex_);
    if (tag_.empty()) {
      tag_ = tag;
    }
    return tag_ == tag;
  }

  std::shared_ptr<Bucket> bucket_;
  std::string key_;
  std::mutex mutex_;
  std::string tag_;
};

class S3Store final : public ObjectStore {
 public:
  explicit S3Store(std::shared_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

  Result<> prepare() override;
  Result<std::unique_ptr<ObjectReader>> open_reader(const std::string& key) override;
  Result<std::string> get(const std::string& key, size_t limit) override;
  Result<ObjectStatus> status(const std::string& key) override;
  Result<std::vector<std::string>> list(const std::string& prefix) override;
  Result<> put(const std::string& key, std::string_view bytes) override;
  Result<> put_file(const std::string& key, int file, const UploadProgress& progress) override;
  Result<bool> put_new(const std::string& key, std::string_view bytes) override;
  Result<> remove(const std::string& key) override;
  Result<> discard_unfinished(bool own) override;

 private:
  template <class Attempt>
  auto perform(const Attempt& attempt, int attempts = kAttempts) const -> decltype(attempt()) {
    return blame_store(bucket_->address().location, with_retries(attempt, attempts));
  }

  Result<std::string> read_object(const std::string& key, size_t limit);
  Result<KeyPage> list_page(const std::string& prefix, Fields query);

  std::shared_ptr<Bucket> bucket_;
};

Result<std::string> S3Store::read_object(const std::string& key, size_t limit) {
  DSEC_TRY(answer, bucket_->demand(key, {.limit = limit}));
  if (answer.is_cut) {
    return fail_as(EFBIG, key, " is longer than the limit of ", limit, " bytes");
  }
  // With neither, a broken connection would look like the end of the object.
  if (answer.header("content-length").empty() && answer.header("transfer-encoding").empty()) {
    return fail_as(EPROTO, "the server sent ", key, " without its length");
  }
  return std::move(answer.body);
}

Result<KeyPage> S3Store::list_page(const std::string& prefix, Fields query) {
  query.insert({{"list-type", "2"}, {"prefix", bucket_->prefix() + prefix}});
  return perform([&]() -> Result<KeyPage> {
    DSEC_TRY(answer, bucket_->demand("", {.query = query, .patience = kListPatience}));
    return parse_key_page(answer.body);
  });
}

Result<> S3Store::prepare() {
  // Unlike HEAD, this says why it fails, and is allowed to credentials for the prefix alone.
  DSEC_CHECK(list_page("", {{"max-keys", "1"}}));
  return {};
}

Result<std::unique_ptr<ObjectReader>> S3Store::open_reader(const std::string& key) {
  DSEC_CHECK(check_key(key));
  return std::make_unique<RangeReader>(bucket_, key);
}

Result<std::string> S3Store::get(const std::string& key, size_t limit) {
  DSEC_CHECK(check_key(key));
  return perform([&] { return read_object(key, limit); });
}

Result<ObjectStatus> S3Store::status(const std::string& key) {
  DSEC_CHECK(check_key(key));
  return perform([&]() -> Result<ObjectStatus> {
    const Request head{.method = "HEAD"};
    DSEC_TRY(answer, bucket_->send(key, head));
    if (answer.status == 200) {
      return parse_status(answer);
    }
    if (answer.status >= 500) {
      return bucket_->refused(key, head, answer);
    }
    // The answer to HEAD has no body, so only GET tells a missing key from a missing bucket.
    DSEC_CHECK(bucket_->demand(key, {.limit = 0}));
    return fail_as(EAGAIN, "HEAD ", key, " gave HTTP ", answer.status, ", but GET finds it");
  });
}

Result<std::vector<std::string>> S3Store::list(const std::string& prefix) {
  DSEC_CHECK(check_prefix(prefix));
  const std::string whole_prefix = bucket_->prefix() + prefix;
  std::set<std::string> keys;
  std::set<std::string> tokens;
  Fields query;
  while (true) {
    DSEC_TRY(page, list_page(prefix, query));
    for (const std::string& whole_key : page.keys) {
      if (whole_key.starts_with(whole_prefix)) {
        keys.insert(whole_key.substr(bucket_->prefix().size()));
      }
    }
    if (page.next_token.empty()) {
      break;
    }
    if (!tokens.insert(page.next_token).second) {
      const Failure loop = fail_as(EPROTO, "the server's listing goes round in a circle");
      return Failure(blame_store(bucket_->address().location, loop.value()));
    }
    query["continuation-token"] = page.next_token;
  }
  // Other tools leave objects of their own, such as markers for folders.
  std::erase_if(keys, [](const std::string& key) { return !check_key(key); });
  return std::vector(keys.begin(), keys.end());
}

Result<> S3Store::put(const std::string& key, std::string_view bytes) {
  DSEC_CHECK(check_key(key));
  const Request request{.method = "PUT", .body = bytes, .patience = kWritePatience};
  DSEC_CHECK(perform([&] { return bucket_->demand(key, request); }));
  return {};
}

Result<> S3Store::put_file(const std::string& key, int file, const UploadProgress& progress) {
  DSEC_CHECK(check_key(key));
  UploadMeter meter(progress);
  auto stored = upload_file(*bucket_, key, file, meter);
  DSEC_CHECK(meter.verdict());
  return blame_store(bucket_->address().location, std::move(stored));
}

Result<bool> S3Store::put_new(const std::string& key, std::string_view bytes) {
  DSEC_CHECK(check_key(key));
  const Request request{.method = "PUT",
                        .headers = {{"if-none-match", "*"}},
                        .body = bytes,
                        .patience = kWritePatience};
  const auto attempt = [&]() -> Result<bool> {
    DSEC_TRY(answer, bucket_->send(key, request));
    if (answer.status == 200) {
      return true;
    }
    if (answer.status != 412) {
      return bucket_->refused(key, request, answer);
    }
    return holds_bytes(read_object(key, bytes.size()), key, bytes);
  };
  return perform(attempt, kConditionalAttempts);
}

Result<> S3Store::remove(const std::string& key) {
  DSEC_CHECK(check_key(key));
  const Request request{.method = "DELETE", .patience = kWritePatience};
  const auto answer = perform([&] { return bucket_->demand(key, request); });
  return answer || answer.error().code == Code::not_found ? ok() : Failure(answer.error());
}

Result<> S3Store::discard_unfinished(bool /*own*/) {
  return perform([&] { return abort_old_uploads(*bucket_); });
}

}  // namespace

Result<std::unique_ptr<ObjectStore>> open_s3_store(const StoreAddress& address) {
  DSEC_TRY(location, parse_s3_location(address.location));
  DSEC_TRY(endpoint, bucket_endpoint(address, location.bucket));
  return std::make_unique<S3Store>(std::make_shared<Bucket>(address, endpoint, location.prefix));
}

}  // namespace dsec::store
