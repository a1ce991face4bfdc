#include "image/skopeo.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "image/document.h"
#include "image/program.h"
#include "os/tree.h"

namespace dsec::image {
namespace {

constexpr auto kStallLimit = 5min;

struct Symptom {
  std::string_view words;
  Code code;
  std::string_view meaning;
};

constexpr std::string_view kMissing = "the image was not found";
constexpr std::string_view kRefused =
    "the registry refused access; check the image's name and the credentials";
constexpr std::string_view kUntrusted =
    "the registry has no trusted TLS certificate; add its CA, or turn tls_verify off";
constexpr std::string_view kOtherPlatform = "the image is not built for this machine's platform";

// The first match wins. Each holds a space, so none can match within the image's name.
constexpr Symptom kSymptoms[] = {
    {"no space left on device", Code::node_exhausted, "the server's disk is full"},
    {" toomanyrequests", Code::store_unavailable, "the registry is limiting requests"},
    {"too many requests", Code::store_unavailable, "the registry is limiting requests"},
    {"statuscode: 429", Code::store_unavailable, "the registry is limiting requests"},
    {"invalid source name", Code::invalid_request, "the reference is invalid"},
    {"manifest unknown", Code::image_not_found, kMissing},
    {"name unknown", Code::image_not_found, kMissing},
    {"no such image", Code::image_not_found, kMissing},
    {"reference does not exist", Code::image_not_found, kMissing},
    {" unauthorized:", Code::forbidden, kRefused},
    {"authentication required", Code::forbidden, kRefused},
    {"invalid username/password", Code::forbidden, kRefused},
    {" denied:", Code::forbidden, kRefused},
    {"resource is denied", Code::forbidden, kRefused},
    {"403 (forbidden)", Code::forbidden, kRefused},
    {"403 forbidden", Code::forbidden, kRefused},
    {"rejected by policy", Code::forbidden, "the server's containers-policy.json forbids it"},
    {" x509:", Code::invalid_request, kUntrusted},
    {"http response to https client", Code::invalid_request, kUntrusted},
    {"does not look like a tls handshake", Code::invalid_request, kUntrusted},
    {"no image found in", Code::invalid_request, kOtherPlatform},
    {"cannot be used on this platform", Code::invalid_request, kOtherPlatform},
    {"digest did not match", Code::invalid_request, "the image is corrupt"},
    {"getting username and password", Code::invalid_request, "the credentials are unusable"},
    {"statuscode: 404", Code::image_not_found, kMissing},
    {": not found", Code::image_not_found, kMissing},
};

// The rest of such a file names credential helpers, which would run as the server.
Result<std::string> only_credentials(const std::string& auth_file) {
  DSEC_TRY(document, parse_document(auth_file, "registry_auth"));
  const Json& auths = member(document, "auths");
  if (!document.is_object() || !(auths.is_object() || auths.is_null())) {
    return fail(Code::invalid_request, R"(registry_auth must have the form {"auths": {...}})");
  }
  boost::json::object kept;
  kept["auths"] = auths.is_null() ? boost::json::object() : auths.get_object();
  return boost::json::serialize(kept);
}

Result<Program> copy_command(const Source& source, const ImportRequest& request, int scratch) {
  Program skopeo{{"skopeo", "--tmpdir=.", "copy", "--quiet", "--remove-signatures",
                  "--dest-oci-accept-uncompressed-layers"},
                 scratch};
  auto& argv = skopeo.argv;
  if (source.kind == Source::Kind::daemon) {
    if (const char* host = std::getenv("DOCKER_HOST"); host != nullptr && *host != '\0') {
      argv.push_back(cat("--src-daemon-host=", host));
    }
    // Unlike Docker, skopeo has no default tag here.
    const bool tagged = split(source.location, '/').back().find(':') != std::string_view::npos;
    argv.push_back(cat("docker-daemon:", source.location, tagged ? "" : ":latest"));
  } else {
    if (!request.registry_auth.empty()) {
      DSEC_TRY(credentials, only_credentials(request.registry_auth));
      skopeo.secret = std::move(credentials);
      argv.push_back(cat("--src-authfile=", kSecretPath));
    }
    if (!request.tls_verify) {
      argv.emplace_back("--src-tls-verify=false");
    }
    argv.emplace_back("--retry-times=1");
    argv.push_back(cat("docker://", source.location));
  }
  argv.push_back(cat("oci:", kDownloadFolder, ":image"));
  return skopeo;
}

}  // namespace

Error explain_skopeo_failure(std::string_view output) {
  std::string_view said = split(trim(output), '\n').back();
  constexpr std::string_view kMessageField = "msg=";
  if (const size_t start = said.find(kMessageField); start != std::string_view::npos) {
    said.remove_prefix(start + kMessageField.size());
  }
  const std::string words = lower_case(said);
  const std::string detail = cat(" (skopeo: ", to_utf8(said.substr(0, 1000)), ")");
  for (const Symptom& symptom : kSymptoms) {
    if (words.find(symptom.words) != std::string::npos) {
      return {symptom.code, cat(symptom.meaning, detail)};
    }
  }
  return {Code::store_unavailable, cat("the download failed", detail)};
}

Result<> download(const Source& source, const ImportRequest& request, int scratch, Meter& meter) {
  DSEC_TRY(skopeo, copy_command(source, request, scratch));
  meter.begin("downloading");
  // skopeo shows progress only on a terminal, so watch its files grow.
  uint64_t last_size = 0;
  Deadline stalls_at = after(kStallLimit);
  const auto watch = [&](std::string_view /*output*/) -> Result<> {
    const uint64_t size = measure_tree(scratch, ".").value_or(last_size);
    if (std::exchange(last_size, size) != size) {
      stalls_at = after(kStallLimit);
    } else if (Clock::now() > stalls_at) {
      return fail(Code::store_unavailable, "nothing arrived for ", kStallLimit.count(), " minutes");
    }
    return meter.reach(size);
  };
  DSEC_TRY(result, run_program(skopeo, watch));
  if (!result.succeeded) {
    return Failure(explain_skopeo_failure(result.output));
  }
  return {};
}

}  // namespace dsec::image
