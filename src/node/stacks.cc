#include "node/stacks.h"

#include <algorithm>
#include <ranges>

#include "base/crypto.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/scope_exit.h"
#include "image/layer_file.h"
#include "image/stored_layers.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

const std::string kRecord = "record";

// A create that will not queue for room still gives the store time to answer.
constexpr Duration kLeastPatience = 30s;

std::string own_path(const Stack& stack, const Layer& layer) {
  return cat(stack.id, '/', image::layer_file_name(layer));
}

Result<> write_record(const Stack& stack, int folder) {
  // Not synced: no sandbox outlives the machine.
  DSEC_TRY(record, open_at(folder, kRecord, O_WRONLY | O_CREAT, 0600));
  return write_all(record.get(), encode_stack(stack));
}

}  // namespace

Result<> Stacks::open(const std::optional<StoreAddress>& address, const cache::Policy& policy) {
  DSEC_TRY(folder, ensure_directory(AT_FDCWD, state_directory_ + "/node/stacks", 0700));
  folder_ = std::move(folder);
  if (address) {
    cache_settings_ = {policy,
                       store_.holds().node_id(),
                       address->location,
                       address->endpoint,
                       address->region,
                       address->ca_file,
                       address->access_key,
                       address->secret_key,
                       address->session_token};
    DSEC_TRY(client, connect());
    cache_ = std::move(client);
    return {};
  }
  DSEC_TRY(layers, open_directory(AT_FDCWD, store_.location()));
  own_layers_ = std::move(layers);
  return {};
}

Result<std::shared_ptr<cache::Client>> Stacks::connect() const {
  DSEC_TRY(cgroups, backend_.open_helper_cgroups());
  return cache::Client::open(state_directory_, *cache_settings_, cgroups);
}

Result<StackPtr> Stacks::adopt(const std::string& id) {
  if (const auto found = entries_.find(id); found != entries_.end()) {
    return found->second.stack;
  }
  auto stored = read_file(folder_.get(), cat(id, '/', kRecord)).and_then(decode_stack);
  if (!stored && stored.error().code == Code::unsupported) {
    return Failure(stored.error());
  }
  if (stored && stored->cache_instance.empty() && cache_) {
    return fail(Code::invalid_request, "sandboxes are running from this node's own images; run ",
                "\"dsec down\" before you add --store");
  }
  if (stored && !stored->cache_instance.empty() && !cache_ &&
      cache::Client::is_running(state_directory_)) {
    return fail(Code::invalid_request, "sandboxes are running from a shared store; give the same ",
                "--store again, or run \"dsec down\" first");
  }
  if (!stored || stored->cache_instance != (cache_ ? cache_->instance() : "")) {
    return nullptr;
  }
  auto stack = std::make_shared<Stack>(id, std::move(stored->image), stored->folders,
                                       store_.holds().resume(stored->hold_key), cache_);
  stack->changes = std::move(stored->changes);
  stack->has_machine = stored->has_machine;
  entries_[id] = {stack, nullptr, Clock::now()};
  return stack;
}

Task<Result<StackPtr>> Stacks::acquire(const std::vector<ImagePtr>& images, Deadline deadline) {
  std::string identity = cache_ ? cache_->instance() : "";
  for (const ImagePtr& image : images) {
    identity += image->digest;
  }
  const std::string id = sha256_hex(identity).substr(0, 32);
  auto entry = entries_.find(id);
  if (entry == entries_.end() || !entry->second.preparation) {
    DSEC_CO_TRY(layers, compose(images));
    if (entry == entries_.end()) {
      auto stack = std::make_shared<Stack>(Stack{.id = id, .image = *images[0], .cache = cache_});
      stack->image.loose = false;
      stack->image.layers.resize(layers.size());
      std::ranges::transform(layers, stack->image.layers.begin(), &image::StackedLayer::layer);
      entry = entries_.emplace(id, Entry{stack}).first;
    }
    entry->second.preparation = std::make_shared<Preparation>();
    spawn(prepare(entry->second.stack, std::move(layers), entry->second.preparation));
  }
  entry->second.used_at = Clock::now();
  const StackPtr stack = entry->second.stack;
  const auto preparation = entry->second.preparation;
  if (!co_await preparation->ended.wait(std::max(deadline, after(kLeastPatience)))) {
    co_return fail(Code::store_unavailable, "the store has not yet given the image's metadata; ",
                   "try again");
  }
  if (!preparation->result) {
    co_return Failure(preparation->result.error());
  }
  co_return stack;
}

Task<Result<StackPtr>> Stacks::derive(StackPtr parent, const std::vector<Layer>& changes,
                                      int scratch) {
  const auto stack = std::make_shared<Stack>(*parent);
  stack->folders.reset();
  stack->changes = changes;
  const std::function<Result<>(int)> gather = [&](int folder) -> Result<> {
    for (const Layer& layer : image::distinct(changes)) {
      const std::string name = image::layer_file_name(layer);
      const bool inherited = std::ranges::count(parent->changes, layer) > 0;
      const std::string source = inherited ? own_path(*parent, layer) : name;
      DSEC_SYS(linkat(inherited ? folder_.get() : scratch, source.c_str(), folder, name.c_str(), 0),
               "keep layer ", layer.digest);
    }
    return {};
  };
  co_return co_await establish(stack, gather);
}

Task<Result<StackPtr>> Stacks::derive_machine(StackPtr parent, int scratch) {
  const auto stack = std::make_shared<Stack>(*parent);
  stack->has_machine = true;
  const std::function<Result<>(int)> gather = [&](int folder) -> Result<> {
    if (const auto& layer = parent->folders) {
      DSEC_SYS(linkat(folder_.get(), own_path(*parent, *layer).c_str(), folder,
                      image::layer_file_name(*layer).c_str(), 0),
               "keep layer ", layer->digest);
    }
    DSEC_SYS(renameat(scratch, kMachineFolder.c_str(), folder, kMachineFolder.c_str()),
             "keep the saved VM");
    return {};
  };
  co_return co_await establish(stack, gather);
}

Task<Result<StackPtr>> Stacks::establish(StackPtr stack, const std::function<Result<>(int)>& fill) {
  stack->id = random_hex(16);
  entries_[stack->id] = {stack, nullptr, Clock::now()};
  // One that began before this entry was made would remove its folder.
  while (const auto releasing = releasing_) {
    co_await releasing->wait();
  }
  const auto make_folder = [&]() -> Result<> {
    DSEC_TRY(folder, ensure_directory(folder_.get(), stack->id, 0700));
    DSEC_CHECK(fill(folder.get()));
    return write_record(*stack, folder.get());
  };
  DSEC_CO_CHECK(co_await preparers_.run(make_folder));
  DSEC_CO_CHECK(co_await mount(stack));
  co_return stack;
}

void Stacks::describe(const Stack& stack, InstanceSpec& spec) const {
  spec.layers = stack.image_mounts();
  spec.changes = stack.change_mounts();
  if (spec.kind == BackendKind::container) {
    return;
  }
  const std::vector<LayerFile> files = files_of(stack);
  for (const LayerFile& file : files | std::views::reverse) {
    if (std::ranges::count(spec.files, file.name, &LayerFile::name) == 0) {
      spec.files.push_back(file);
    }
  }
  if (stack.has_machine) {
    spec.saved = {folder_.get(), cat(stack.id, '/', kMachineFolder)};
  }
}

Task<Result<>> Stacks::mount(StackPtr stack) {
  Entry& entry = entries_.at(stack->id);
  if (!entry.preparation) {
    entry.preparation = std::make_shared<Preparation>();
    spawn(prepare(stack, {}, entry.preparation));
  }
  const auto preparation = entry.preparation;
  if (!co_await preparation->ended.wait(after(kLeastPatience))) {
    co_return fail(Code::store_unavailable, "the sandbox's layers are not yet mounted; try again");
  }
  co_return preparation->result;
}

Task<> Stacks::prepare(StackPtr stack, std::vector<image::StackedLayer> layers,
                       std::shared_ptr<Preparation> preparation) {
  while (const auto releasing = releasing_) {
    co_await releasing->wait();
  }
  const auto fetch = [&, before = *stack] { return set_up(before, layers); };
  auto ready = co_await preparers_.run(fetch);
  if (ready) {
    stack->hold = ready->hold;
    stack->folders = ready->folders;
    const std::vector<LayerFile> files = files_of(*stack);
    // Its folder layer was not known to a release that began meanwhile.
    while (const auto releasing = releasing_) {
      co_await releasing->wait();
    }
    preparation->result = co_await backend_.attach_layers(files);
  } else {
    preparation->result = Failure(store_.explain(ready.error()));
    holds_untidy_ = true;
  }
  if (stack->is_broken()) {
    preparation->result = fail(Code::store_unavailable, "the cache process has ended; try again");
  }
  if (preparation->result) {
    std::ranges::copy(stack->mounts(), std::inserter(mounted_, mounted_.end()));
  } else {
    entries_.at(stack->id).preparation.reset();
  }
  preparation->ended.set();
}

// An adopted stack is already held and on record, and only its mounts may be missing.
Result<Stack> Stacks::set_up(Stack stack, const std::vector<image::StackedLayer>& layers) {
  const std::vector<Layer> distinct = image::distinct(stack.image.layers);
  if (stack.hold) {
    DSEC_CHECK(stack.cache ? stack.cache->open_layers(distinct) : ok());
    return stack;
  }
  DSEC_CHECK(in_parallel(stack.cache ? 2 : 1, 2, [&](size_t half) -> Result<> {
    if (half == 1) {
      return stack.cache->open_layers(distinct);
    }
    DSEC_TRY(hold, store_.hold_present(distinct));
    stack.hold = std::move(hold);
    return {};
  }));
  DSEC_CHECK(remove_tree(folder_.get(), stack.id));
  DSEC_TRY(folder, ensure_directory(folder_.get(), stack.id, 0700));
  const auto open = [&](const Layer& layer) { return open_layer(stack, layer); };
  DSEC_TRY(folders, image::make_folder_layer(layers, open, folder.get()));
  stack.folders = std::move(folders);
  DSEC_CHECK(write_record(stack, folder.get()));
  return stack;
}

LayerFile Stacks::file_of(const Stack& stack, const Layer& layer) const {
  if (stack.folders == layer || std::ranges::count(stack.changes, layer) > 0) {
    return {layer.digest, folder_.get(), own_path(stack, layer), layer.size_bytes};
  }
  if (stack.cache) {
    return {stack.mount_of(layer), stack.cache->layer_files(),
            cache::file_name_of(cache::id_of(layer.digest)), layer.size_bytes};
  }
  return {stack.mount_of(layer), own_layers_.get(), image::data_key(layer), layer.size_bytes};
}

std::vector<LayerFile> Stacks::files_of(const Stack& stack) const {
  std::vector<LayerFile> files;
  files.reserve(stack.image.layers.size() + 1);
  for (const Layer& layer : stack.image.layers) {
    files.push_back(file_of(stack, layer));
    files.back().name = stack.mount_of(layer);
  }
  if (stack.folders) {
    files.push_back(file_of(stack, *stack.folders));
  }
  for (const Layer& layer : stack.changes) {
    files.push_back(file_of(stack, layer));
  }
  return files;
}

Result<Fd> Stacks::open_file(const Stack& stack, const Layer& layer) const {
  const LayerFile file = file_of(stack, layer);
  auto opened = open_at(file.folder, file.path, O_RDONLY);
  if (!opened) {
    return fail(Code::store_unavailable, "layer ", layer.digest, ": ", opened.error().message);
  }
  return opened;
}

Result<std::unique_ptr<image::LayerBytes>> Stacks::open_layer(const Stack& stack,
                                                              const Layer& layer) const {
  DSEC_TRY(file, open_file(stack, layer));
  return image::bytes_of_file(std::move(file));
}

Task<Result<size_t>> Stacks::release(bool all_unused) {
  while (const auto other = releasing_) {
    co_await other->wait();
  }
  std::vector<std::pair<Deadline, std::string>> unused;
  for (auto& [id, entry] : entries_) {
    if (entry.stack.use_count() > 1) {
      entry.used_at = Clock::now();
    } else {
      unused.emplace_back(entry.used_at, id);
    }
  }
  std::ranges::sort(unused, std::greater());
  for (size_t rank = 0; rank < unused.size(); ++rank) {
    const auto& [used_at, id] = unused[rank];
    const Stack& stack = *entries_.at(id).stack;
    if (all_unused || rank >= policy_.max_idle || stack.abandoned || !stack.hold ||
        !stack.changes.empty() || stack.has_machine ||
        Clock::now() > used_at + from_seconds(policy_.idle_s)) {
      entries_.erase(id);
      untidy_ = true;
      holds_untidy_ = true;
    }
  }
  if (!std::exchange(untidy_, false)) {
    co_return 0;
  }

  releasing_ = std::make_shared<Event>();
  const ScopeExit done([&] { std::exchange(releasing_, nullptr)->set(); });
  std::set<std::string> ids;
  std::set<std::string> mounts;
  for (const auto& [id, entry] : entries_) {
    ids.insert(id);
    std::ranges::copy(entry.stack->mounts(), std::inserter(mounts, mounts.end()));
  }
  DSEC_CO_TRY(kept, co_await backend_.keep_layers(mounts));
  mounted_ = std::move(kept.staying);
  const auto remove_folders = [&]() -> Result<size_t> {
    DSEC_TRY(names, list_directory(folder_.get()));
    for (const std::string& name : names) {
      DSEC_CHECK(ids.contains(name) ? ok() : remove_tree(folder_.get(), name));
    }
    return kept.removed;
  };
  co_return co_await janitor_.run(remove_folders);
}

// Sandboxes on the old one's mounts are lost. New ones get mounts of their own.
Task<> Stacks::replace_dead_cache() {
  for (auto& [id, entry] : entries_) {
    entry.stack->abandoned = entry.stack->is_broken();
  }
  const auto start = [this] { return connect(); };
  auto client = co_await janitor_.run(start);
  log_warning("the cache process has ended; ", client ? "started another" : client.error().message);
  if (client) {
    cache_ = std::move(*client);
  }
}

Task<> Stacks::keep_house() {
  while (true) {
    if (cache_ && !cache_->alive()) {
      co_await replace_dead_cache();
    }
    if (const auto released = co_await release(false); !released) {
      log_warning("unused layers were not freed: ", released.error().message);
    }
    // Nothing waits for this, since the store may hang.
    if (!tidying_holds_ && holds_untidy_.exchange(false)) {
      tidying_holds_ = true;
      janitor_.submit([this] {
        if (!store_.tidy()) {
          std::this_thread::sleep_for(10s);
          holds_untidy_ = true;
        }
        tidying_holds_ = false;
      });
    }
    co_await sleep_for(1s);
  }
}

}  // namespace dsec
