#include "image/oci_export.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <ctime>
#include <map>

#include "image/layer_tar.h"
#include "image/saved_image.h"

namespace dsec::image {
namespace {

namespace json = boost::json;

constexpr std::string_view kTypePrefix = "application/vnd.oci.image.";
constexpr std::string_view kLowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";

json::object descriptor(std::string_view type, const ArchivedBlob& blob) {
  return {{"mediaType", cat(kTypePrefix, type)}, {"digest", blob.digest}, {"size", blob.size}};
}

// Lower-case letters and digits, joined by ".", "_", "__" or dashes.
bool is_docker_component(std::string_view text) {
  while (true) {
    const size_t end = text.find_first_not_of(kLowerAndDigits);
    const size_t next = text.find_first_of(kLowerAndDigits, end);
    if (end == 0 || next == std::string_view::npos) {
      return end == std::string_view::npos && !text.empty();
    }
    const std::string_view joint = text.substr(end, next - end);
    if (joint != "." && joint != "_" && joint != "__" &&
        joint.find_first_not_of('-') != std::string_view::npos) {
      return false;
    }
    text.remove_prefix(next);
  }
}

// HOST/PATH:TAG, if Docker would accept the name. A bad one would make it refuse the archive.
std::optional<std::string> docker_reference(std::string name) {
  std::string tag = "latest";
  if (const size_t last = name.find_last_of(":/"); last != std::string::npos && name[last] == ':') {
    tag = name.substr(last + 1);
    name.resize(last);
  }
  if (!names_registry(name)) {
    name.insert(0, name.find('/') == std::string::npos ? "docker.io/library/" : "docker.io/");
  }
  auto components = split(name, '/');
  const auto host = split(components[0], ':');
  components[0] = host[0];
  const bool good_host =
      host[0].find('_') == std::string_view::npos &&
      (host.size() == 1 || (host.size() == 2 && parse_number<uint16_t>(host[1])));
  const bool good_tag = !tag.empty() && tag.size() <= 128 && tag[0] != '.' && tag[0] != '-' &&
                        tag.find('+') == std::string::npos;
  if (!good_host || !good_tag || name.size() > 255 ||
      !std::ranges::all_of(components, is_docker_component)) {
    return std::nullopt;
  }
  return cat(name, ':', tag);
}

std::string rfc3339(int64_t unix_ms) {
  const time_t seconds = unix_ms / 1000;
  tm parts{};
  gmtime_r(&seconds, &parts);
  char text[40];
  return {text, std::strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

// Layers are not compressed, so each one's digest is also its diff_id.
json::object config_of(const Image& image, const std::vector<ArchivedBlob>& layers) {
  const std::string created = rfc3339(image.created_at_ms);
  json::array diff_ids;
  json::array history;
  for (const ArchivedBlob& layer : layers) {
    diff_ids.emplace_back(layer.digest);
    history.push_back(json::object{{"created", created}, {"created_by", "dsec image export"}});
  }
  const json::object settings{{"Env", json::array(image.env.begin(), image.env.end())},
                              {"WorkingDir", image.workdir},
                              {"User", image.user}};
  return {{"created", created},
          {"architecture", host_architecture()},
          {"os", "linux"},
          {"config", settings},
          {"rootfs", json::object{{"type", "layers"}, {"diff_ids", diff_ids}}},
          {"history", history}};
}

Result<std::vector<ArchivedBlob>> add_layers(const Image& image, const OpenLayer& open,
                                             BlobArchive& archive, Meter& meter) {
  std::map<std::string, ArchivedBlob> written;
  std::vector<ArchivedBlob> blobs;
  for (const Layer& layer : image.layers) {
    if (!written.contains(layer.digest)) {
      const std::string stage = cat("layer ", blobs.size() + 1, " of ", image.layers.size());
      meter.begin(stage, layer.size_bytes);
      auto blob = add_layer_tar(layer, open, archive, meter);
      if (!blob) {
        return fail_within(blob.error(), stage);
      }
      written[layer.digest] = std::move(*blob);
    }
    blobs.push_back(written[layer.digest]);
  }
  return blobs;
}

// index.json is OCI's way in. Docker without containerd's image store reads only manifest.json.
Result<> add_documents(const Image& image, const std::vector<ArchivedBlob>& layers,
                       BlobArchive& archive) {
  DSEC_TRY(config, archive.add_blob(json::serialize(config_of(image, layers))));
  json::array descriptors;
  json::array paths;
  for (const ArchivedBlob& layer : layers) {
    descriptors.push_back(descriptor("layer.v1.tar", layer));
    paths.emplace_back(layer.path());
  }
  const json::object manifest{{"schemaVersion", 2},
                              {"mediaType", cat(kTypePrefix, "manifest.v1+json")},
                              {"config", descriptor("config.v1+json", config)},
                              {"layers", descriptors}};
  DSEC_TRY(manifest_blob, archive.add_blob(json::serialize(manifest)));

  const std::string name = image.name.substr(0, image.name.find('@'));
  json::object annotations{{"org.opencontainers.image.ref.name", name}};
  json::array tags;
  if (const auto reference = docker_reference(name)) {
    annotations["io.containerd.image.name"] = *reference;
    tags.emplace_back(*reference);
  }
  json::object listed = descriptor("manifest.v1+json", manifest_blob);
  listed["annotations"] = annotations;
  const json::object index{{"schemaVersion", 2},
                           {"mediaType", cat(kTypePrefix, "index.v1+json")},
                           {"manifests", json::array(1, listed)}};
  DSEC_CHECK(archive.add_file("index.json", json::serialize(index)));

  const json::object saved{{"Config", config.path()}, {"RepoTags", tags}, {"Layers", paths}};
  return archive.add_file("manifest.json", json::serialize(json::array(1, saved)));
}

}  // namespace

Result<> write_oci_archive(const Image& image, const OpenLayer& open, int file, Meter& meter) {
  BlobArchive archive(file, meter);
  DSEC_CHECK(archive.add_file("oci-layout", R"({"imageLayoutVersion":"1.0.0"})"));
  DSEC_CHECK(archive.add_folder("blobs/"));
  DSEC_CHECK(archive.add_folder("blobs/sha256/"));
  DSEC_TRY(layers, add_layers(image, open, archive, meter));
  DSEC_CHECK(add_documents(image, layers, archive));
  return archive.finish();
}

}  // namespace dsec::image
