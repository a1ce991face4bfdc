// The image store on the event loop, and import on first use.
#pragma once

#include <map>

#include "async/event.h"
#include "async/workers.h"
#include "image/image_store.h"

namespace dsec {

using ImagePtr = std::shared_ptr<const Image>;

struct RegistryPolicy {
  std::string default_registry;
  std::vector<std::string> insecure_registries;
};

// An import under way.
struct ImportJob {
  ImportProgress progress;
  std::optional<Result<ImagePtr>> result;
  Event changed;  // Set on progress and at the end. Its one watcher clears it.
  Event ended;
  std::stop_source stop;
};

class Images {
 public:
  Images(std::unique_ptr<ImageStore> store, RegistryPolicy policy)
      : store_(std::move(store)), policy_(std::move(policy)) {}

  // Imports it if that is due, once, however many wait. Past the deadline: image_importing.
  Task<Result<ImagePtr>> resolve(const std::string& reference, Deadline deadline);

  Result<std::shared_ptr<ImportJob>> start_import(ImportRequest request);
  Task<Result<>> remove(const std::string& name);
  std::vector<ImagePtr> list() const { return store_->list(); }

 private:
  std::optional<ImportRequest> first_use(const std::string& reference) const;

  std::unique_ptr<ImageStore> store_;
  RegistryPolicy policy_;
  std::map<std::string, std::shared_ptr<ImportJob>> first_uses_;
  unsigned imports_ = 0;
  Workers importers_{"dsec-import", 4};
  Workers remover_{"dsec-image-rm", 1};
};

}  // namespace dsec
