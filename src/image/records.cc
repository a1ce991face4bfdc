#include "image/records.h"

#include <boost/json/serialize.hpp>

#include "image/document.h"
#include "image/reference.h"

namespace dsec::image {
namespace {

namespace json = boost::json;

constexpr int64_t kFormat = 1;

Result<Json> parse_record(std::string_view text) {
  DSEC_TRY(record, parse_document(text, "it"));
  const auto format = number_of(member(record, "format"));
  if (format > kFormat) {
    return fail(Code::unsupported, "it has format ", *format, ", from a newer dsec; upgrade dsec");
  }
  if (format != kFormat) {
    return fail(Code::internal, "it has no format number");
  }
  return std::move(record);
}

Failure damaged() { return fail(Code::internal, "it is damaged"); }

}  // namespace

std::string encode_manifest(const Image& image) {
  json::array layers;
  for (const Layer& layer : image.layers) {
    layers.push_back(json::object{{"digest", layer.digest}, {"size_bytes", layer.size_bytes}});
  }
  return json::serialize(json::object{
      {"format", kFormat},
      {"layers", std::move(layers)},
      {"env", json::array(image.env.begin(), image.env.end())},
      {"workdir", image.workdir},
      {"user", image.user},
  });
}

Result<Image> decode_manifest(std::string_view text) {
  DSEC_TRY(record, parse_record(text));
  Image image{
      .env = texts_of(member(record, "env")),
      .workdir = text_of(member(record, "workdir")),
      .user = text_of(member(record, "user")),
  };
  for (const Json& item : items_of(member(record, "layers"))) {
    const std::string digest = text_of(member(item, "digest"));
    const auto size = number_of(member(item, "size_bytes"));
    if (!is_digest(digest) || size <= 0) {
      return damaged();
    }
    image.layers.push_back({digest, static_cast<uint64_t>(*size)});
  }
  if (image.layers.empty()) {
    return damaged();
  }
  return image;
}

std::string encode_history(const History& history) {
  json::array images;
  for (const auto& image : history) {
    images.push_back(json::object{
        {"digest", image->digest},
        {"source", image->source},
        {"created_at_ms", image->created_at_ms},
    });
  }
  return json::serialize(json::object{
      {"format", kFormat},
      {"name", history.back()->name},
      {"images", std::move(images)},
  });
}

Result<std::vector<Image>> decode_history(std::string_view text) {
  DSEC_TRY(record, parse_record(text));
  std::vector<Image> images;
  for (const Json& item : items_of(member(record, "images"))) {
    images.push_back({
        .name = text_of(member(record, "name")),
        .digest = text_of(member(item, "digest")),
        .source = text_of(member(item, "source")),
        .created_at_ms = number_of(member(item, "created_at_ms")).value_or(0),
    });
    if (!is_digest(images.back().digest) || !check_name(images.back().name)) {
      return damaged();
    }
  }
  if (images.empty()) {
    return damaged();
  }
  return images;
}

}  // namespace dsec::image
