#include "archives.h"

#include <cstdio>
#include <random>

#include "base/crypto.h"
#include "base/text.h"

namespace dsec::image::test {
namespace {

namespace json = boost::json;

constexpr size_t kRecord = 512;

std::string member(const std::string& path, char type, unsigned mode, const std::string& link,
                   const std::string& content) {
  std::string bytes(kRecord, '\0');
  const auto put_octal = [&](size_t offset, int digits, size_t number) {
    std::snprintf(&bytes[offset], digits + 1, "%0*zo", digits, number);
  };
  path.copy(bytes.data(), 100);
  put_octal(100, 7, mode);
  put_octal(108, 7, 0);
  put_octal(116, 7, 0);
  put_octal(124, 11, content.size());
  put_octal(136, 11, 1'700'000'000);
  bytes.replace(148, 8, 8, ' ');
  bytes[156] = type;
  link.copy(&bytes[157], 100);
  bytes.replace(257, 5, "ustar");
  bytes.replace(263, 2, "00");
  size_t checksum = 0;
  for (const char byte : bytes) {
    checksum += static_cast<uint8_t>(byte);
  }
  put_octal(148, 6, checksum);
  bytes += content;
  bytes.resize((bytes.size() + kRecord - 1) / kRecord * kRecord);
  return bytes;
}

// A record starts with its own length, digits included.
std::string pax_record(const std::string& key, const std::string& value) {
  const std::string rest = cat(' ', key, '=', value, '\n');
  size_t length = rest.size();
  while (cat(length).size() + rest.size() != length) {
    ++length;
  }
  return cat(length, rest);
}

}  // namespace

Item Item::with(const std::string& key, const std::string& value) const {
  Item copy = *this;
  copy.pax[key] = value;
  return copy;
}

Item Item::xattr(const std::string& name, const std::string& value) const {
  return with("SCHILY.xattr." + name, value);
}

Item file(const std::string& path, const std::string& content, unsigned mode) {
  return {.path = path, .content = content, .mode = mode};
}

Item folder(const std::string& path, unsigned mode) {
  return {.path = path, .type = '5', .mode = mode};
}

Item symbolic(const std::string& path, const std::string& target) {
  return {.path = path, .type = '2', .link = target};
}

Item hard(const std::string& path, const std::string& original) {
  return {.path = path, .type = '1', .link = original};
}

std::string tar(const Items& items) {
  std::string bytes;
  for (Item item : items) {
    if (item.path.size() > 100) {
      item.pax["path"] = item.path;
    }
    if (item.link.size() > 100) {
      item.pax["linkpath"] = item.link;
    }
    std::string records;
    for (const auto& [key, value] : item.pax) {
      records += pax_record(key, value);
    }
    if (!records.empty()) {
      bytes += member("pax", 'x', 0644, "", records);
    }
    bytes += member(item.path, item.type, item.mode, item.link, item.content);
  }
  return bytes + std::string(2 * kRecord, '\0');
}

std::string noise(size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) {
    byte = static_cast<char>(random());
  }
  return bytes;
}

std::string digest_of(const std::string& bytes) { return "sha256:" + sha256_hex(bytes); }

json::object Layout::add_blob(const std::string& bytes) {
  blobs.push_back(file("blobs/sha256/" + sha256_hex(bytes), bytes));
  return {{"digest", digest_of(bytes)}, {"size", bytes.size()}};
}

json::object Layout::add_image(const std::vector<std::string>& layers, const json::object& config) {
  json::array descriptors;
  for (const auto& layer : layers) {
    descriptors.push_back(add_blob(layer));
  }
  const json::object manifest{{"config", add_blob(serialize(config))}, {"layers", descriptors}};
  return add_blob(serialize(manifest));
}

json::object Layout::add_index(const json::array& descriptors) {
  json::object index;
  index["manifests"] = descriptors;
  return add_blob(serialize(index));
}

void Layout::list(json::object descriptor, const std::string& tag) {
  descriptor["annotations"].emplace_object()["org.opencontainers.image.ref.name"] = tag;
  listed.push_back(descriptor);
}

Items Layout::files() const {
  json::object index;
  index["manifests"] = listed;
  Items items = blobs;
  items.push_back(file("index.json", serialize(index)));
  items.push_back(file("oci-layout", R"({"imageLayoutVersion": "1.0.0"})"));
  return items;
}

std::string oci_archive(const std::vector<std::string>& layers, const json::object& config) {
  Layout layout;
  layout.list(layout.add_image(layers, config));
  return tar(layout.files());
}

Items docker_save(const std::vector<std::string>& layers) {
  Items items;
  json::array names;
  json::array digests;
  std::map<std::string, std::string> first_copies;
  for (const auto& layer : layers) {
    const std::string name = sha256_hex(cat(names.size())) + "/layer.tar";
    const auto [first, is_new] = first_copies.try_emplace(layer, name);
    items.push_back(is_new ? file(name, layer) : symbolic(name, "../" + first->second));
    names.emplace_back(name);
    digests.emplace_back(digest_of(layer));
  }
  json::object config;
  config["rootfs"].emplace_object()["diff_ids"] = digests;
  json::object manifest{{"Config", sha256_hex(serialize(config)) + ".json"}, {"Layers", names}};
  manifest["RepoTags"].emplace_array().emplace_back("registry.example/team/task:latest");
  items.push_back(file(std::string(manifest["Config"].as_string()), serialize(config)));
  items.push_back(file("manifest.json", cat('[', serialize(manifest), ']')));
  return items;
}

}  // namespace dsec::image::test
