// The stacks of layers that this node has in use: held in the store, mounted once, and let go
// when no sandbox has had them for a while.
#pragma once

#include <map>

#include "image/image_store.h"
#include "node/store_watch.h"

namespace dsec {

struct MountPolicy {
  double idle_s = 600;
  uint64_t max_idle = 256;  // Stacks.
};

const std::string kMachineFolder = "machine";

class Stacks {
 public:
  Stacks(std::string state_directory, ImageStore& store, Backend& backend, MountPolicy policy)
      : state_directory_(std::move(state_directory)),
        store_(store),
        backend_(backend),
        policy_(policy) {}

  // At start-up, and blocking: open(), then adopt() each live sandbox's. That gives null for a
  // stack whose mounts have died.
  Result<> open(const std::optional<StoreAddress>& address, const cache::Policy& policy);
  Result<StackPtr> adopt(const std::string& id);

  // The first is the image. Any number of creates share one preparation, and after that it is free.
  Task<Result<StackPtr>> acquire(const std::vector<ImagePtr>& images, Deadline deadline);

  // The same image under other changes, each of which is the parent's or is in `scratch`.
  Task<Result<StackPtr>> derive(StackPtr parent, const std::vector<Layer>& changes, int scratch);

  // The same layers, with the saved VM that is in `scratch` as kMachineFolder.
  Task<Result<StackPtr>> derive_machine(StackPtr parent, int scratch);

  // Fills in the layers, and what a VM needs of them.
  void describe(const Stack& stack, InstanceSpec& spec) const;

  // For one that may have been adopted, and so may have lost its mounts with the keeper.
  Task<Result<>> mount(StackPtr stack);

  // Reads a layer of a stack that is in use, from any thread.
  Result<std::unique_ptr<image::LayerBytes>> open_layer(const Stack& stack,
                                                        const Layer& layer) const;

  Result<Fd> open_file(const Stack& stack, const Layer& layer) const;

  // Lets go of every stack that no sandbox has. Gives how many layers were unmounted.
  Task<Result<size_t>> release_unused() { return release(true); }

  Task<> keep_house();

  std::shared_ptr<cache::Client> cache() const { return cache_; }
  StoreWatch& watch() { return watch_; }
  size_t mounted_layers() const { return mounted_.size(); }

 private:
  struct Preparation {
    Event ended;
    Result<> result;
  };

  struct Entry {
    StackPtr stack;
    std::shared_ptr<Preparation> preparation;  // Null: adopted, or the last one failed.
    Deadline used_at;
  };

  Result<std::shared_ptr<cache::Client>> connect() const;
  Task<> prepare(StackPtr stack, std::vector<image::StackedLayer> layers,
                 std::shared_ptr<Preparation> preparation);
  Result<Stack> set_up(Stack stack, const std::vector<image::StackedLayer>& layers);
  Task<Result<StackPtr>> establish(StackPtr stack, const std::function<Result<>(int)>& fill);
  LayerFile file_of(const Stack& stack, const Layer& layer) const;
  std::vector<LayerFile> files_of(const Stack& stack) const;
  Task<Result<size_t>> release(bool all_unused);
  Task<> replace_dead_cache();

  std::string state_directory_;
  ImageStore& store_;
  Backend& backend_;
  MountPolicy policy_;
  std::optional<cache::Configure> cache_settings_;
  std::shared_ptr<cache::Client> cache_;
  Fd own_layers_;
  Fd folder_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> mounted_;
  std::shared_ptr<Event> releasing_;
  bool untidy_ = true;  // Whether there may be mounts, folders or holds that no entry has.
  std::atomic<bool> holds_untidy_ = true;
  std::atomic<bool> tidying_holds_ = false;
  StoreWatch watch_;
  Workers preparers_{"dsec-stack", 32};
  Workers janitor_{"dsec-unstack", 2};
};

}  // namespace dsec
