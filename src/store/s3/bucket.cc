#include "store/s3/bucket.h"

#include <ctime>

#include "base/crypto.h"
#include "store/s3/answers.h"
#include "store/s3/signature.h"

namespace dsec::store {
namespace {

std::string signing_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts))};
}

}  // namespace

Bucket::Bucket(StoreAddress address, S3Endpoint endpoint, std::string prefix)
    : address_(std::move(address)),
      endpoint_(std::move(endpoint)),
      prefix_(std::move(prefix)),
      transport_(address_.ca_file) {}

Result<Answer> Bucket::send(const std::string& key, Request request) {
  std::string path = endpoint_.path;
  if (!key.empty() || path.empty()) {
    path += key.empty() ? "/" : cat('/', prefix_, key);
  }
  request.headers["host"] = endpoint_.host;
  if (request.method == "PUT" || request.method == "POST") {
    // S3's own default. SeaweedFS compresses "application/octet-stream", and then inflates
    // megabytes for each small ranged read.
    request.headers.emplace("content-type", "binary/octet-stream");
  }
  if (!address_.access_key.empty()) {
    request.headers["x-amz-content-sha256"] = sha256_hex(request.body);
    request.headers["x-amz-date"] = signing_time();
    if (!address_.session_token.empty()) {
      request.headers["x-amz-security-token"] = address_.session_token;
    }
    request.headers["authorization"] = authorization(address_, path, request);
  }
  const std::string url = cat(endpoint_.scheme, "://", endpoint_.host, encode_path(path),
                              request.query.empty() ? "" : "?", encode_query(request.query));
  auto answer = transport_.send(url, request);
  if (!answer) {
    return fail_within(answer.error(), describe(key, request));
  }
  return answer;
}

Result<Answer> Bucket::demand(const std::string& key, const Request& request) {
  DSEC_TRY(answer, send(key, request));
  if (answer.status != 200 && answer.status != 204) {
    return refused(key, request, answer);
  }
  return std::move(answer);
}

Failure Bucket::refused(const std::string& key, const Request& request,
                        const Answer& answer) const {
  return fail_within(refusal(answer, address_).value(), describe(key, request));
}

std::string Bucket::describe(const std::string& key, const Request& request) const {
  return cat(key.empty() ? "list" : cat(request.method, ' ', key), " at ", endpoint_.host);
}

}  // namespace dsec::store
