#include "store/address.h"

#include <algorithm>
#include <filesystem>

#include "store/aws_settings.h"
#include "store/keys.h"

namespace dsec::store {
namespace {

bool consists_of(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](unsigned char character) {
    return std::isalnum(character) != 0 ||
           punctuation.find(static_cast<char>(character)) != std::string_view::npos;
  });
}

bool is_plain(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char byte) { return byte < ' ' || byte == 127; });
}

// "gs://bucket", or a slip such as "s3:/bucket".
bool starts_with_scheme(std::string_view location) {
  const size_t colon = location.find(':');
  return colon != std::string_view::npos && consists_of(location.substr(0, colon), "+.-");
}

Result<std::string> absolute_folder(const std::string& location) {
  if (location.starts_with('~')) {
    return fail(Code::invalid_request, "store ", quote(location),
                ": \"~\" is not expanded here; give the whole path");
  }
  if (location.empty() || !is_plain(location) || starts_with_scheme(location)) {
    return fail(Code::invalid_request, "store ", quote(location),
                ": give a folder, or s3://BUCKET[/PREFIX]");
  }
  std::error_code error;
  const auto absolute = std::filesystem::absolute(location, error);
  if (error) {
    return fail(Code::invalid_request, "store ", quote(location), ": ", error.message());
  }
  // ".." stays, since after a symbolic link only the kernel knows where it leads.
  std::string folder;
  for (const std::string_view part : split(absolute.native(), '/')) {
    if (!part.empty() && part != ".") {
      folder += cat('/', part);
    }
  }
  if (folder.empty()) {
    return fail(Code::invalid_request, "store \"/\": give the store a folder of its own");
  }
  return folder;
}

Result<> check_credentials(const StoreAddress& address) {
  if (address.access_key.empty() != address.secret_key.empty()) {
    return fail(Code::invalid_request, "store ", address.location,
                ": set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  }
  if (!is_plain(address.access_key + address.secret_key + address.session_token)) {
    return fail(Code::invalid_request, "store ", address.location,
                ": its credentials have a line break or another control character");
  }
  return {};
}

S3Endpoint aws_endpoint(const std::string& region, const std::string& bucket) {
  const std::string host =
      cat("s3.", region, ".amazonaws.com", region.starts_with("cn-") ? ".cn" : "");
  // The certificate covers one more label, so a name with a dot cannot go in the host.
  if (bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return {"https", host, '/' + bucket};
  }
  return {"https", cat(bucket, '.', host), ""};
}

}  // namespace

Result<S3Location> parse_s3_location(std::string_view location) {
  if (location.find('@') != std::string_view::npos) {  // Not quoted: it may hold a secret.
    return fail(Code::invalid_request,
                "a store's address takes no \"@\"; credentials go in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY");
  }
  const auto parts = split(location.substr(std::min(location.size(), kS3Scheme.size())), '/');
  if (!location.starts_with(kS3Scheme) || parts.empty() || !is_key_part(parts.front())) {
    return fail(Code::invalid_request, "store ", quote(location),
                ": give s3://BUCKET[/PREFIX]; a server's address goes in AWS_ENDPOINT_URL");
  }
  S3Location parsed{std::string(parts.front()), ""};
  for (const std::string_view part : std::span(parts).subspan(1)) {
    if (part == "." || part == ".." || !is_plain(part) || !is_utf8(part)) {
      return fail(Code::invalid_request, "store ", quote(location), ": its prefix cannot have ",
                  quote(part));
    }
    if (!part.empty()) {
      parsed.prefix += cat(part, '/');
    }
  }
  return parsed;
}

Result<S3Endpoint> bucket_endpoint(const StoreAddress& address, const std::string& bucket) {
  if (address.region.empty() || !consists_of(address.region, "-_")) {
    return fail(Code::invalid_request, quote(address.region),
                " is not an S3 region; give one such as us-east-1");
  }
  if (address.endpoint.empty()) {
    return aws_endpoint(address.region, bucket);
  }
  const auto parts = split(address.endpoint, '/');
  const auto is_path = [](std::string_view part) { return part.empty() || is_key_part(part); };
  if (parts.size() < 3 || (parts[0] != "http:" && parts[0] != "https:") || !parts[1].empty() ||
      parts[2].empty() || !consists_of(parts[2], ".-_:[]") ||
      !std::all_of(parts.begin() + 3, parts.end(), is_path)) {
    return fail(Code::invalid_request, "store ", address.location,
                ": its endpoint (AWS_ENDPOINT_URL) must be http://HOST[:PORT] or "
                "https://HOST[:PORT], with no credentials in it");
  }
  S3Endpoint endpoint{parts[0] == "http:" ? "http" : "https", std::string(parts[2]), ""};
  for (const std::string_view part : std::span(parts).subspan(3)) {
    if (!part.empty()) {
      endpoint.path += cat('/', part);
    }
  }
  endpoint.path += '/' + bucket;
  return endpoint;
}

}  // namespace dsec::store

namespace dsec {

Result<StoreAddress> complete_address(StoreAddress given) {
  if (!given.location.starts_with(store::kS3Scheme)) {
    DSEC_TRY(folder, store::absolute_folder(given.location));
    return StoreAddress{.location = folder};
  }
  DSEC_TRY(parsed, store::parse_s3_location(given.location));
  given.location = cat(store::kS3Scheme, parsed.bucket, '/', parsed.prefix);
  given.location.pop_back();
  DSEC_CHECK(store::fill_from_aws_settings(given));
  DSEC_CHECK(store::check_credentials(given));
  DSEC_CHECK(store::bucket_endpoint(given, parsed.bucket));
  return given;
}

}  // namespace dsec
