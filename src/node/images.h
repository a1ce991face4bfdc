// The image store on the event loop, and import on first use.
#pragma once

#include <algorithm>
#include <map>

#include "async/workers.h"
#include "auth/names.h"
#include "cache/client.h"
#include "image/image_store.h"
#include "node/job.h"

namespace dsec {

struct RegistryPolicy {
  std::string default_registry;
  std::vector<std::string> insecure_registries;
};

template <class T>
using Started = Result<std::shared_ptr<Job<T>>>;

struct Inspection {
  ImagePtr image;
  std::vector<std::string> earlier_digests;
  std::vector<uint64_t> prefetch_bytes;  // These two have an entry for each layer.
  std::vector<uint64_t> cached_bytes;
};

struct Catalog {
  std::vector<ImagePtr> images;
  std::vector<std::string> damaged_records;  // Their keys.
};

class Images {
 public:
  using Cache = std::shared_ptr<cache::Client>;  // Null without a shared store.

  // `patience` bounds the wait for what takes a working store a moment.
  Images(ImageStore& store, RegistryPolicy policy, Duration patience)
      : store_(store), policy_(std::move(policy)), patience_(patience) {}

  // Imports those that are due, once, however many wait. Past the deadline: image_importing.
  Task<Result<std::vector<ImagePtr>>> resolve(const std::vector<std::string>& references,
                                              Deadline deadline, const std::string& project);

  // As that project sees it: its own, or else that of the nearest project above. The other methods
  // take a name that has its project in it.
  Task<Result<ImagePtr>> find(const std::string& reference, const std::string& project);
  Task<Result<ImagePtr>> find(const std::string& reference);
  Task<Result<Catalog>> list();
  Task<Result<Inspection>> inspect(ImagePtr image, Cache cache);
  Task<Result<cache::Status>> describe_cache(Cache cache);
  Task<Result<>> remove(const std::string& reference);

  // With `spool`, that file is the source.
  Started<ImagePtr> start_import(ImportRequest request, std::shared_ptr<Fd> spool = nullptr);
  Started<std::vector<std::string>> start_verify(const std::string& reference);
  Started<cache::Warmed> start_warm(ImagePtr image, bool all, Cache cache);
  // Gives an OCI archive that has no name.
  Started<std::shared_ptr<Fd>> start_export(ImagePtr image);

  // A file that has no name, for an upload.
  Result<std::shared_ptr<Fd>> make_spool();

  ImageStore& store() { return store_; }
  Workers& spoolers() { return spoolers_; }

 private:
  struct Lookup {
    Deadline began = Clock::now();
    std::shared_ptr<Job<ImagePtr>> job;
  };

  template <class T>
  Started<T> start(Workers& workers, std::function<Result<T>(image::Meter&)> work);
  template <class T>
  Task<Result<T>> await(Started<T> started, Duration patience);

  Result<Lookup> look_up(const std::string& reference);
  Task<Result<ImagePtr>> import_if_due(const std::string& reference, Error missing,
                                       Deadline deadline);
  std::optional<ImportRequest> first_use(const std::string& reference) const;

  ImageStore& store_;
  RegistryPolicy policy_;
  Duration patience_;
  std::map<std::string, Lookup> lookups_;
  std::map<std::string, std::shared_ptr<Job<ImagePtr>>> first_uses_;
  std::map<const Workers*, unsigned> queued_;
  Workers finders_{"dsec-find", 16};
  Workers keepers_{"dsec-images", 4};
  Workers importers_{"dsec-import", std::clamp(std::thread::hardware_concurrency() / 4, 4U, 16U)};
  Workers readers_{"dsec-image-read", 4};
  Workers spoolers_{"dsec-spool", 2};
};

}  // namespace dsec
