#include "backend/fncall/cdi.h"

#include <algorithm>

#include "os/file.h"

namespace dsec::fncall {
namespace {

std::string_view short_name(std::string_view name) { return name.substr(name.find('=') + 1); }

bool is_all(const Gpu& gpu) { return short_name(gpu.names.front()) == "all"; }

// A slice has its parent's node, and the capabilities of its own instances.
bool is_slice(const Gpu& gpu) {
  return std::ranges::any_of(gpu.own_nodes, [](const std::string& path) {
    return path.find("/nvidia-caps/") != std::string::npos;
  });
}

Result<std::vector<Gpu>> read_spec(const std::string& path) {
  DSEC_TRY(text, read_file(AT_FDCWD, path, 4 * kMiB));
  return parse_cdi_spec(text);
}

}  // namespace

bool Gpu::answers_to(std::string_view name) const {
  return std::ranges::any_of(
      names, [&](const std::string& own) { return own == name || short_name(own) == name; });
}

std::vector<Gpu> distinct_gpus(std::vector<Gpu> listed) {
  std::vector<Gpu> latest;
  for (Gpu& gpu : listed) {
    std::erase_if(latest, [&](const Gpu& earlier) { return earlier.names == gpu.names; });
    latest.push_back(std::move(gpu));
  }
  // Some systems list nothing else.
  if (!std::ranges::all_of(latest, is_all)) {
    std::erase_if(latest, is_all);
  }

  std::vector<Gpu> gpus;
  std::set<std::string> sliced;
  for (Gpu& gpu : latest) {
    if (is_slice(gpu)) {
      sliced.insert(gpu.own_nodes.begin(), gpu.own_nodes.end());
    }
    const auto same = std::ranges::find(gpus, gpu.own_nodes, &Gpu::own_nodes);
    if (same != gpus.end() && !gpu.own_nodes.empty()) {
      same->names.push_back(gpu.names.front());
    } else {
      gpus.push_back(std::move(gpu));
    }
  }
  std::erase_if(gpus, [&](const Gpu& gpu) {
    const auto is_sliced = [&](const std::string& node) { return sliced.contains(node); };
    return !is_slice(gpu) && std::ranges::any_of(gpu.own_nodes, is_sliced);
  });
  return gpus;
}

Inventory find_gpus(const std::vector<std::string>& folders) {
  Inventory inventory;
  std::vector<Gpu> listed;
  for (const std::string& folder : folders) {
    auto names = open_directory(AT_FDCWD, folder).and_then([](const Fd& opened) {
      return list_directory(opened.get());
    });
    if (!names) {
      if (names.error().os_error != ENOENT) {
        inventory.problems.push_back(names.error().message);
      }
      continue;
    }
    std::ranges::sort(*names);
    for (const std::string& name : *names) {
      if (!name.ends_with(".json") && !name.ends_with(".yaml")) {
        continue;
      }
      const std::string path = cat(folder, "/", name);
      if (auto gpus = read_spec(path)) {
        std::ranges::move(*gpus, std::back_inserter(listed));
      } else {
        inventory.problems.push_back(cat(path, ": ", gpus.error().message));
      }
    }
  }
  inventory.gpus = distinct_gpus(std::move(listed));
  return inventory;
}

}  // namespace dsec::fncall
