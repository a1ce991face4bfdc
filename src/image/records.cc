#include "image/records.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "base/crypto.h"
#include "image/bounds.h"
#include "image/document.h"
#include "image/reference.h"

namespace dsec::image {
namespace {

namespace json = boost::json;

constexpr int64_t kFormat = 1;

Failure damaged() {
  return Failure(Error{Code::store_unavailable, "it is damaged", Executed::no, EBADMSG});
}

// A line of JSON, and a line with its SHA-256.
std::string seal(json::object record) {
  record["format"] = kFormat;
  const std::string line = json::serialize(record);
  return cat(line, '\n', sha256_hex(line), '\n');
}

Result<Json> unseal(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  auto record = parse_document(line, "it");
  if (!record || text.substr(line.size()) != cat('\n', sha256_hex(line), '\n')) {
    return damaged();
  }
  const auto format = number_of(member(*record, "format"));
  if (format > kFormat) {
    return fail(Code::unsupported, "it has format ", *format, ", from a newer dsec; upgrade dsec");
  }
  return format == kFormat ? std::move(record) : damaged();
}

json::object manifest_of(const Image& image) {
  json::array layers;
  for (const Layer& layer : image.layers) {
    layers.push_back(json::object{{"digest", layer.digest},
                                  {"size_bytes", layer.size_bytes},
                                  {"index_digest", layer.index_digest}});
  }
  return {
      {"format", kFormat},           {"kind", image.loose ? "layer" : "image"},
      {"layers", std::move(layers)}, {"env", json::array(image.env.begin(), image.env.end())},
      {"workdir", image.workdir},    {"user", image.user},
  };
}

Result<Image> image_in(const Json& manifest) {
  Image image{
      .env = texts_of(member(manifest, "env")),
      .workdir = text_of(member(manifest, "workdir")),
      .user = text_of(member(manifest, "user")),
      .loose = text_of(member(manifest, "kind")) == "layer",
  };
  for (const Json& item : items_of(member(manifest, "layers"))) {
    const int64_t size = number_of(member(item, "size_bytes")).value_or(0);
    const Layer& layer =
        image.layers.emplace_back(text_of(member(item, "digest")), static_cast<uint64_t>(size),
                                  text_of(member(item, "index_digest")));
    if (!is_digest(layer.digest) || !is_digest(layer.index_digest) || size <= 0) {
      return damaged();
    }
  }
  if (image.layers.empty() || image.layers.size() > kMaxLayers) {
    return damaged();
  }
  image.digest = digest_of(image);
  return image;
}

}  // namespace

std::string encode_manifest(const Image& image) { return json::serialize(manifest_of(image)); }

Result<Image> decode_manifest(std::string_view text) {
  return parse_document(text, "a manifest").and_then(image_in);
}

std::string digest_of(const Image& image) { return "sha256:" + sha256_hex(encode_manifest(image)); }

std::string encode_history(std::string_view name, const History& history) {
  json::array images;
  for (const ImagePtr& image : history) {
    images.push_back(json::object{
        {"manifest", manifest_of(*image)},
        {"source", image->source},
        {"created_at_ms", image->created_at_ms},
    });
  }
  return seal({{"name", name}, {"images", std::move(images)}});
}

Result<History> decode_history(std::string_view text) {
  DSEC_TRY(record, unseal(text));
  const std::string name = text_of(member(record, "name"));
  if (!check_name(name)) {
    return damaged();
  }
  History history;
  for (const Json& item : items_of(member(record, "images"))) {
    DSEC_TRY(image, image_in(member(item, "manifest")));
    image.name = name;
    image.source = text_of(member(item, "source"));
    image.created_at_ms = number_of(member(item, "created_at_ms")).value_or(0);
    history.push_back(std::make_shared<const Image>(std::move(image)));
  }
  return history;
}

std::string encode_layer_list(const LayerList& list) {
  return seal({{"node_name", to_utf8(list.node_name)},
               {"layers", json::array(list.digests.begin(), list.digests.end())}});
}

Result<LayerList> decode_layer_list(std::string_view text) {
  DSEC_TRY(record, unseal(text));
  LayerList list{text_of(member(record, "node_name")), texts_of(member(record, "layers"))};
  if (!std::ranges::all_of(list.digests, is_digest)) {
    return damaged();
  }
  return list;
}

std::string encode_store_id(std::string_view id) {
  json::object record;
  record["id"] = id;
  return seal(std::move(record));
}

Result<std::string> decode_store_id(std::string_view text) {
  DSEC_TRY(record, unseal(text));
  return text_of(member(record, "id"));
}

}  // namespace dsec::image
