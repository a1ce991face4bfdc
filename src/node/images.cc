#include "node/images.h"

#include "base/log.h"
#include "base/parallel.h"
#include "cache/prefetcher.h"
#include "image/oci_export.h"
#include "image/reference.h"
#include "image/stored_layers.h"
#include "os/file.h"

namespace dsec {
namespace {

using image::Meter;

// Listing reads a record for each name, the first time.
constexpr Duration kListPatience = 10min;

Failure silent() { return fail(Code::store_unavailable, "the store does not answer; try again"); }

}  // namespace

// A thread may be stuck in a store for good, so a job owns all that it uses.
template <class T>
Started<T> Images::start(Workers& workers, std::function<Result<T>(Meter&)> work) {
  const unsigned most = &workers == &finders_ ? 65536 : 1024;
  if (queued_[&workers] >= most) {
    return fail(Code::no_capacity, most, " such requests are queued; try again");
  }
  ++queued_[&workers];
  auto job = std::make_shared<Job<T>>();
  workers.submit([this, &workers, job, work = std::move(work)] {
    Meter meter = meter_for(job);
    Result<T> result = job->stop.stop_requested() ? silent() : work(meter);
    post([this, &workers, job, result = std::move(result)] {
      --queued_[&workers];
      job->end(result);
    });
  });
  return job;
}

template <class T>
Task<Result<T>> Images::await(Started<T> started, Duration patience) {
  DSEC_CO_TRY(job, started);
  if (!co_await job->ended.wait(after(patience))) {
    job->stop.request_stop();
    co_return silent();
  }
  co_return *job->result;
}

Result<Images::Lookup> Images::look_up(const std::string& reference) {
  // An older one may be stuck in a mount that has since been replaced.
  if (const auto found = lookups_.find(reference);
      found != lookups_.end() && Clock::now() < found->second.began + patience_) {
    return found->second;
  }
  Lookup lookup;
  DSEC_TRY(job, start<ImagePtr>(finders_, [this, reference](Meter&) {
             auto image = store_.find(reference);
             post([this, reference] { lookups_.erase(reference); });
             return image;
           }));
  lookup.job = job;
  return lookups_[reference] = lookup;
}

// Many creates share one lookup, but none takes the word of one that began before it came.
Task<Result<ImagePtr>> Images::find(const std::string& reference) {
  const Deadline arrived = Clock::now();
  while (true) {
    if (ImagePtr known = store_.known(reference)) {
      co_return known;
    }
    DSEC_CO_TRY(lookup, look_up(reference));
    const bool answered = co_await lookup.job->ended.wait(arrived + patience_);
    auto image = answered ? *lookup.job->result : silent();
    if (!image && image.error().code == Code::store_unavailable) {
      const ImagePtr pinned = store_.once_pinned(reference);
      co_return pinned ? pinned : image;
    }
    if (lookup.began >= arrived) {
      co_return image;
    }
  }
}

Task<Result<ImagePtr>> Images::find(const std::string& reference, const std::string& project) {
  for (std::string_view owner = project;; owner = auth::parent_of(owner)) {
    DSEC_CO_TRY(name, auth::scope_image(owner, reference));
    auto image = co_await find(name);
    if (image || owner.empty() || image.error().code != Code::image_not_found) {
      co_return image;
    }
  }
}

std::optional<ImportRequest> Images::first_use(const std::string& reference) const {
  if (reference == kBaseImageName) {
    return ImportRequest{std::string(kBaseImageSource), reference};
  }
  if (!names_registry(reference) && policy_.default_registry.empty()) {
    return std::nullopt;
  }
  const std::string remote =
      names_registry(reference) ? reference : cat(policy_.default_registry, "/", reference);
  const std::string host = remote.substr(0, remote.find('/'));
  return ImportRequest{.source = "docker://" + remote,
                       .name = reference,
                       .tls_verify = std::ranges::count(policy_.insecure_registries, host) == 0};
}

Task<Result<ImagePtr>> Images::import_if_due(const std::string& reference, Error missing,
                                             Deadline deadline) {
  const auto request = missing.code == Code::image_not_found ? first_use(reference) : std::nullopt;
  if (!request) {
    co_return Failure(missing);
  }
  std::erase_if(first_uses_, [](const auto& entry) { return entry.second->result.has_value(); });
  if (!first_uses_.contains(reference)) {
    if (ImagePtr known = store_.known(reference)) {
      co_return known;  // Its import ended during the lookup.
    }
    DSEC_CO_TRY(started, start_import(*request));
    first_uses_[reference] = started;
  }
  const auto job = first_uses_[reference];
  if (!co_await job->ended.wait(deadline)) {
    co_return fail(Code::image_importing, "image ", quote(reference), " is being imported (",
                   job->progress.stage, "); try again");
  }
  if (!*job->result && job->result->error().code == Code::name_exists) {
    co_return co_await find(reference);  // Another node was quicker.
  }
  co_return *job->result;
}

Task<Result<std::vector<ImagePtr>>> Images::resolve(const std::vector<std::string>& references,
                                                    Deadline deadline, const std::string& project) {
  for (const std::string& layer : std::span(references).subspan(1)) {
    if (!store_.known(layer)) {
      std::ignore = look_up(layer);  // So that the lookups overlap.
    }
  }
  std::vector<ImagePtr> images;
  for (const std::string& reference : references) {
    auto image = co_await find(reference, project);
    if (!image && (images.empty() || names_registry(reference))) {
      image = co_await import_if_due(reference, image.error(), deadline);
    }
    if (!image && !images.empty() && image.error().code == Code::image_not_found) {
      co_return fail(Code::image_not_found, "layer ", quote(reference),
                     R"( not found; see "dsec layer ls")");
    }
    if (!image) {
      co_return Failure(image.error());
    }
    images.push_back(std::move(*image));
  }
  co_return images;
}

Task<Result<Catalog>> Images::list() {
  const auto read = [this](Meter&) -> Result<Catalog> {
    std::vector<std::string> damaged;
    DSEC_TRY(images, store_.list(&damaged));
    return Catalog{std::move(images), std::move(damaged)};
  };
  co_return co_await await(start<Catalog>(keepers_, read), kListPatience);
}

Task<Result<Inspection>> Images::inspect(ImagePtr image, Cache cache) {
  const auto read = [this, image, cache](Meter&) -> Result<Inspection> {
    const std::vector<Layer>& layers = image->layers;
    Inspection inspection{image, {}, std::vector<uint64_t>(layers.size())};
    DSEC_TRY(history, store_.history(image->name));
    for (size_t index = 0; index + 1 < history.size(); ++index) {
      inspection.earlier_digests.push_back(history[index]->digest);
    }
    DSEC_CHECK(in_parallel(layers.size(), image::kParallelRequests, [&](size_t index) {
      return cache::read_prefetch_list(store_.objects(), layers[index]).map([&](const auto& list) {
        inspection.prefetch_bytes[index] = list.size() * image::kChunkBytes;
      });
    }));
    DSEC_TRY(status, cache ? cache->describe(layers) : cache::Status());
    inspection.cached_bytes = std::move(status.cached_bytes);
    for (size_t index = inspection.cached_bytes.size(); index < layers.size(); ++index) {
      inspection.cached_bytes.push_back(layers[index].size_bytes);
    }
    return inspection;
  };
  co_return co_await await(start<Inspection>(keepers_, read), patience_);
}

Task<Result<cache::Status>> Images::describe_cache(Cache cache) {
  const auto describe = [&] { return cache->describe({}); };
  co_return co_await spoolers_.run(describe);
}

Task<Result<>> Images::remove(const std::string& reference) {
  const auto remove = [this, reference](Meter&) { return store_.remove(reference); };
  DSEC_CO_CHECK(co_await await(start<void>(keepers_, remove), kListPatience));
  if (store_.shared()) {
    co_await sleep_for(image::kNameLease);  // Here, so that many removals hold no threads.
  }
  co_return ok();
}

Started<ImagePtr> Images::start_import(ImportRequest request, std::shared_ptr<Fd> spool) {
  if (spool) {
    request.source = cat("/proc/self/fd/", spool->get());
  }
  log_info("importing image ", quote(request.name));
  return start<ImagePtr>(importers_, [this, request = std::move(request), spool](Meter& meter) {
    auto result = store_.import(request, meter);
    log_info("image ", quote(request.name), result ? " is ready" : ": " + result.error().message);
    return result;
  });
}

Started<std::vector<std::string>> Images::start_verify(const std::string& reference) {
  return start<std::vector<std::string>>(
      readers_, [this, reference](Meter& meter) { return store_.verify(reference, meter); });
}

Started<cache::Warmed> Images::start_warm(ImagePtr image, bool all, Cache cache) {
  return start<cache::Warmed>(readers_, [image, all, cache](Meter& meter) -> Result<cache::Warmed> {
    const std::vector<Layer> layers = image::distinct(image->layers);
    if (cache) {
      return cache->warm(layers, all, meter);
    }
    cache::Warmed warmed{.learned = true};  // The node's own store is all on its disk.
    for (const Layer& layer : layers) {
      warmed.cached_bytes += layer.size_bytes;
    }
    return warmed;
  });
}

// Closing it frees all of its blocks, which the event loop must not wait for.
Result<std::shared_ptr<Fd>> Images::make_spool() {
  auto file = store_.make_unnamed_file();
  if (!file) {
    return Failure(store_.explain(file.error()));
  }
  const auto close_elsewhere = [this](Fd* done) { spoolers_.submit([done] { delete done; }); };
  return std::shared_ptr<Fd>(new Fd(std::move(*file)), close_elsewhere);
}

Started<std::shared_ptr<Fd>> Images::start_export(ImagePtr image) {
  using File = std::shared_ptr<Fd>;
  return start<File>(readers_, [this, image](Meter& meter) -> Result<File> {
    DSEC_TRY(file, make_spool());
    const auto open = [&](const Layer& layer) {
      return image::open_stored(store_.objects(), layer);
    };
    if (const auto written = image::write_oci_archive(*image, open, file->get(), meter); !written) {
      return fail_within(store_.explain(written.error()), "export ", quote(image->name));
    }
    DSEC_SYS(lseek(file->get(), 0, SEEK_SET), "rewind an archive");
    return file;
  });
}

}  // namespace dsec
