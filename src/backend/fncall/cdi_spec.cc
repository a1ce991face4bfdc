// The text of one CDI spec. JSON is YAML, so one parser reads both.
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "backend/fncall/cdi.h"

namespace dsec::fncall {
namespace {

constexpr size_t kLongestList = 1024;

using Nodes = std::vector<YAML::Node>;

Failure malformed(std::string_view key, std::string_view wanted) {
  return fail(Code::invalid_request, quote(key), " must be ", wanted);
}

// Null if it is absent.
Result<YAML::Node> member(const YAML::Node& object, const char* key) {
  if (!object.IsMap() && !object.IsNull()) {
    return malformed(key, "in an object");
  }
  return object.IsMap() && object[key] ? object[key] : YAML::Node();
}

Result<std::string> text_of(const YAML::Node& node, std::string_view key) {
  if (node.IsNull()) {
    return "";
  }
  if (!node.IsScalar() || node.Scalar().find('\0') != std::string::npos) {
    return malformed(key, "text");
  }
  return node.Scalar();
}

Result<std::string> text_at(const YAML::Node& object, const char* key) {
  DSEC_TRY(node, member(object, key));
  return text_of(node, key);
}

Result<Nodes> list_at(const YAML::Node& object, const char* key) {
  DSEC_TRY(node, member(object, key));
  if (!node.IsNull() && (!node.IsSequence() || node.size() > kLongestList)) {
    return malformed(key, cat("a list of up to ", kLongestList));
  }
  return Nodes(node.begin(), node.end());
}

Result<std::vector<std::string>> texts_at(const YAML::Node& object, const char* key) {
  DSEC_TRY(nodes, list_at(object, key));
  std::vector<std::string> texts;
  for (const YAML::Node& node : nodes) {
    DSEC_TRY(text, text_of(node, key));
    texts.push_back(std::move(text));
  }
  return texts;
}

Result<uint32_t> number_at(const YAML::Node& object, const char* key) {
  DSEC_TRY(text, text_at(object, key));
  const auto number = parse_number<uint32_t>(text.empty() ? "0" : text);
  return number ? Result<uint32_t>(*number) : malformed(key, "a whole number");
}

Result<std::string> checked_path(std::string path, std::string_view key) {
  if (!path.starts_with('/') || path.ends_with('/') || cat(path, "/").find("/../") != path.npos) {
    return malformed(key, cat("an absolute path, not ", quote(path)));
  }
  return path;
}

Result<std::string> path_at(const YAML::Node& object, const char* key) {
  DSEC_TRY(path, text_at(object, key));
  return checked_path(std::move(path), key);
}

Result<> add_node(const YAML::Node& entry, Gpu& gpu) {
  DSEC_TRY(path, path_at(entry, "path"));
  DSEC_TRY(host_path, text_at(entry, "hostPath"));
  DSEC_TRY(type, text_at(entry, "type"));
  DSEC_TRY(major, number_at(entry, "major"));
  DSEC_TRY(minor, number_at(entry, "minor"));
  if (!path.starts_with("/dev/") || (!type.empty() && type != "c" && type != "u")) {
    return malformed(path, "a character device under /dev");
  }
  gpu.nodes.push_back({path, host_path.empty() ? path : host_path, major, minor});
  return {};
}

Result<> add_mount(const YAML::Node& entry, Gpu& gpu) {
  DSEC_TRY(type, text_at(entry, "type"));
  // Any other is a file system that a call could write to, and so leave something in.
  if (type.empty() || type == "bind" || type == "none") {
    DSEC_TRY(path, path_at(entry, "containerPath"));
    DSEC_TRY(host_path, path_at(entry, "hostPath"));
    gpu.mounts.push_back({std::move(path), std::move(host_path)});
  }
  return {};
}

// Of `--flag VALUE` and `--flag=VALUE`, if `command` is among the arguments.
std::vector<std::string> values_of(const std::vector<std::string>& arguments,
                                   std::string_view command, const std::string& flag) {
  std::vector<std::string> values;
  for (auto at = std::ranges::find(arguments, command); at != arguments.end(); ++at) {
    if (at->starts_with(flag + "=")) {
      values.push_back(at->substr(flag.size() + 1));
    } else if (*at == flag && std::next(at) != arguments.end()) {
      values.push_back(*++at);
    }
  }
  return values;
}

// A hook is a program for the host's root, so none is run. These two are NVIDIA's.
Result<> add_hook(const YAML::Node& entry, Gpu& gpu) {
  DSEC_TRY(arguments, texts_at(entry, "args"));
  for (const std::string& link : values_of(arguments, "create-symlinks", "--link")) {
    const size_t split = link.find("::");
    if (split == 0 || split == std::string::npos) {
      return malformed("--link", cat("TARGET::PATH, not ", quote(link)));
    }
    DSEC_TRY(path, checked_path(link.substr(split + 2), "--link"));
    gpu.links.push_back({std::move(path), link.substr(0, split)});
  }
  for (std::string& folder : values_of(arguments, "update-ldcache", "--folder")) {
    if (!folder.starts_with('/')) {
      return malformed("--folder", "an absolute path");
    }
    gpu.library_folders.push_back(std::move(folder));
  }
  return {};
}

Result<> add_edits(const YAML::Node& owner, Gpu& gpu) {
  DSEC_TRY(edits, member(owner, "containerEdits"));
  DSEC_TRY(env, texts_at(edits, "env"));
  for (std::string& entry : env) {
    if (entry.starts_with('=') || entry.find('=') == std::string::npos) {
      return malformed("env", cat("a list of NAME=VALUE, not ", quote(entry)));
    }
    gpu.env.push_back(std::move(entry));
  }
  constexpr std::pair<const char*, Result<> (*)(const YAML::Node&, Gpu&)> kLists[] = {
      {"deviceNodes", add_node}, {"mounts", add_mount}, {"hooks", add_hook}};
  for (const auto& [key, add] : kLists) {
    DSEC_TRY(entries, list_at(edits, key));
    for (const YAML::Node& entry : entries) {
      DSEC_CHECK(add(entry, gpu));
    }
  }
  return {};
}

Result<std::vector<Gpu>> gpus_of(const YAML::Node& spec) {
  DSEC_TRY(version, text_at(spec, "cdiVersion"));
  DSEC_TRY(kind, text_at(spec, "kind"));
  if (version.empty() || kind.find('/') == std::string::npos) {
    return fail(Code::invalid_request, R"(a spec needs "cdiVersion", and "kind" as VENDOR/CLASS)");
  }
  std::vector<Gpu> gpus;
  if (!kind.ends_with("/gpu")) {
    return gpus;
  }
  Gpu common;
  DSEC_CHECK(add_edits(spec, common));
  DSEC_TRY(devices, list_at(spec, "devices"));
  for (const YAML::Node& device : devices) {
    DSEC_TRY(name, text_at(device, "name"));
    if (name.empty()) {
      return malformed("name", "given for each device");
    }
    Gpu& gpu = gpus.emplace_back(common);
    gpu.names = {cat(kind, "=", name)};
    DSEC_CHECK(add_edits(device, gpu));
    for (const Gpu::Node& node : gpu.nodes) {
      gpu.own_nodes.insert(node.host_path);
    }
    for (const Gpu::Node& node : common.nodes) {
      gpu.own_nodes.erase(node.host_path);
    }
  }
  return gpus;
}

}  // namespace

Result<std::vector<Gpu>> parse_cdi_spec(const std::string& text) {
  try {
    return gpus_of(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    return fail(Code::invalid_request, "not JSON or YAML: ", to_utf8(error.what()));
  }
}

}  // namespace dsec::fncall
