#include "image/saved_image.h"

#include <algorithm>
#include <set>

#include "image/bounds.h"
#include "image/document.h"
#include "image/reference.h"

namespace dsec::image {
namespace {

constexpr size_t kMaxNestedIndexes = 4;

// An empty digest checks nothing.
Result<Json> read_document(const Bundle& bundle, const std::string& name,
                           std::string_view digest = {}) {
  DSEC_TRY(slice, bundle.open(name));
  if (slice.size > kMaxDocumentBytes) {
    return fail(Code::too_large, quote(name), " is longer than ", kMaxDocumentBytes, " bytes");
  }
  std::string text(slice.size, '\0');
  DSEC_CHECK(read_exactly(slice.file.get(), slice.offset, text));
  if (!digest.empty() && sha256_hex(text) != hex_of(digest)) {
    return fail(Code::invalid_request, quote(name), " is corrupt: it does not match its digest");
  }
  return parse_document(text, quote(name));
}

Result<std::string> digest_in(const Json& value) {
  std::string digest = text_of(value);
  if (!is_digest(digest)) {
    return fail(Code::invalid_request, quote(digest), " is not a SHA-256 digest");
  }
  return digest;
}

std::string blob_name(std::string_view digest) { return cat("blobs/sha256/", hex_of(digest)); }

Result<Json> read_blob(const Bundle& bundle, const Json& descriptor) {
  DSEC_TRY(digest, digest_in(member(descriptor, "digest")));
  return read_document(bundle, blob_name(digest), digest);
}

// An index's platform and an image's config name these fields alike.
bool runs_here(const Json& platform) {
  const std::string system = text_of(member(platform, "os"));
  const std::string architecture = text_of(member(platform, "architecture"));
  return (system.empty() || system == "linux") &&
         (architecture.empty() || architecture == host_architecture());
}

Failure wrong_platform() {
  return fail(Code::invalid_request, "the image is not built for linux/", host_architecture());
}

Result<const Json*> choose_platform(const std::vector<const Json*>& descriptors) {
  const Json* chosen = nullptr;
  const auto variant = [](const Json& one) {
    return text_of(member(member(one, "platform"), "variant"));
  };
  for (const Json* descriptor : descriptors) {
    // The lowest variant runs on every processor of its architecture.
    if (runs_here(member(*descriptor, "platform")) &&
        (chosen == nullptr || variant(*descriptor) < variant(*chosen))) {
      chosen = descriptor;
    }
  }
  if (chosen == nullptr) {
    return wrong_platform();
  }
  return chosen;
}

// Tools save "task:1" under that name, or with a registry and namespace in front.
bool tag_matches(const std::string& saved, const std::string& wanted) {
  return std::ranges::any_of(std::array{wanted, wanted + ":latest"}, [&](const std::string& tag) {
    return saved == tag || saved.ends_with("/" + tag);
  });
}

using TagsOf = std::vector<std::string> (*)(const Json&);

std::vector<std::string> oci_tags(const Json& descriptor) {
  const Json& notes = member(descriptor, "annotations");
  return {text_of(member(notes, "org.opencontainers.image.ref.name")),
          text_of(member(notes, "io.containerd.image.name"))};
}

std::vector<std::string> docker_tags(const Json& item) {
  return texts_of(member(item, "RepoTags"));
}

Result<std::vector<const Json*>> choose_tag(const Json& list, TagsOf tags_of,
                                            const std::string& wanted) {
  std::vector<const Json*> chosen;
  std::set<std::string> known;
  for (const Json& item : items_of(list)) {
    const auto tags = tags_of(item);
    known.insert(tags.begin(), tags.end());
    if (wanted.empty() ||
        std::ranges::any_of(tags, [&](const auto& tag) { return tag_matches(tag, wanted); })) {
      chosen.push_back(&item);
    }
  }
  std::string choices;
  for (const auto& tag : known) {
    choices += choices.empty() ? tag : ", " + tag;
  }
  if (items_of(list).empty()) {
    return fail(Code::invalid_request, "it lists no image");
  }
  if (chosen.empty()) {
    return fail(Code::image_not_found, "it has no tag ", quote(wanted), ", only ", quote(choices));
  }
  // Several entries are one image if they are its other tags, or its builds for each platform.
  const Json& first = *chosen[0];
  const bool one_image = std::ranges::all_of(chosen, [&](const Json* item) {
    const Json& digest = member(*item, "digest");
    return item == &first || (digest.is_string() && digest == member(first, "digest")) ||
           (member(*item, "platform").is_object() && tags_of(*item) == tags_of(first));
  });
  if (!one_image) {
    return fail(Code::invalid_request, "it holds several images; add :TAG to pick one of ",
                quote(choices));
  }
  return chosen;
}

Result<SavedImage> start_image(const Json& config, const Json& layers) {
  if (!config.is_object() || !(layers.is_array() || layers.is_null())) {
    return fail(Code::invalid_request, "its manifest or config is malformed");
  }
  if (!runs_here(config)) {
    return wrong_platform();
  }
  if (items_of(layers).size() > kMaxLayers) {
    return fail(Code::too_large, "the image has ", items_of(layers).size(),
                " layers; the limit is ", kMaxLayers);
  }
  const Json& settings = member(config, "config");
  SavedImage image;
  image.settings.env = texts_of(member(settings, "Env"));
  image.settings.workdir = text_of(member(settings, "WorkingDir"));
  image.settings.user = text_of(member(settings, "User"));
  std::erase_if(image.settings.env, [](const std::string& line) {
    return line.starts_with('=') || line.find('=') == std::string::npos;
  });
  std::string all_text = image.settings.workdir + image.settings.user;
  for (const auto& line : image.settings.env) {
    all_text += line;
  }
  if (all_text.find('\0') != std::string::npos) {
    return fail(Code::invalid_request, "its ENV, WORKDIR or USER holds a NUL");
  }
  return image;
}

}  // namespace

std::string_view host_architecture() {
#if defined(__x86_64__)
  return "amd64";
#elif defined(__aarch64__)
  return "arm64";
#else
#error "name this architecture as OCI does"
#endif
}

Result<SavedImage> read_oci_layout(const Bundle& bundle, const std::string& tag) {
  DSEC_TRY(document, read_document(bundle, "index.json"));
  DSEC_TRY(candidates, choose_tag(member(document, "manifests"), oci_tags, tag));
  for (size_t depth = 0; member(document, "manifests").is_array(); ++depth) {
    if (depth > kMaxNestedIndexes) {
      return fail(Code::too_large, "its indexes nest more than ", kMaxNestedIndexes, " deep");
    }
    DSEC_TRY(descriptor, choose_platform(candidates));
    DSEC_TRY(inner, read_blob(bundle, *descriptor));
    document = std::move(inner);
    candidates.clear();
    for (const Json& item : items_of(member(document, "manifests"))) {
      candidates.push_back(&item);
    }
  }
  DSEC_TRY(config, read_blob(bundle, member(document, "config")));
  DSEC_TRY(image, start_image(config, member(document, "layers")));
  for (const Json& layer : items_of(member(document, "layers"))) {
    DSEC_TRY(digest, digest_in(member(layer, "digest")));
    image.layers.push_back({blob_name(digest), digest});
  }
  return std::move(image);
}

Result<SavedImage> read_docker_save(const Bundle& bundle, const std::string& tag) {
  DSEC_TRY(list, read_document(bundle, "manifest.json"));
  DSEC_TRY(candidates, choose_tag(list, docker_tags, tag));
  const Json& manifest = *candidates[0];

  // The config's only digest is its name: HEX.json, blobs/sha256/HEX or sha256:HEX.
  const std::string config_name = text_of(member(manifest, "Config"));
  const std::string stem = config_name.substr(config_name.find_last_of("/:") + 1, 64);
  const std::string digest = is_digest("sha256:" + stem) ? "sha256:" + stem : "";
  DSEC_TRY(config, read_document(bundle, config_name, digest));
  DSEC_TRY(image, start_image(config, member(manifest, "Layers")));

  const auto files = texts_of(member(manifest, "Layers"));
  const auto tar_digests = items_of(member(member(config, "rootfs"), "diff_ids"));
  if (files.size() != tar_digests.size()) {
    return fail(Code::invalid_request, "its manifest lists ", files.size(),
                " layers, and its config ", tar_digests.size());
  }
  for (size_t index = 0; index < files.size(); ++index) {
    DSEC_TRY(tar_digest, digest_in(tar_digests[index]));
    image.layers.push_back({.file = files[index], .tar_digest = tar_digest});
  }
  return std::move(image);
}

}  // namespace dsec::image
