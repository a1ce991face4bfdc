#include "node/images.h"

#include <algorithm>

#include "base/log.h"

namespace dsec {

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

Task<Result<ImagePtr>> Images::resolve(const std::string& reference, Deadline deadline) {
  auto found = store_->find(reference);
  const auto request = found ? std::nullopt : first_use(reference);
  if (!request) {
    co_return found;
  }
  std::erase_if(first_uses_, [](const auto& entry) { return entry.second->result.has_value(); });
  if (!first_uses_.contains(reference)) {
    DSEC_CO_TRY(started, start_import(*request));
    first_uses_[reference] = started;
  }
  const auto job = first_uses_[reference];
  if (!co_await job->ended.wait(deadline)) {
    co_return fail(Code::image_importing, "image ", quote(reference), " is being imported (",
                   job->progress.stage, "); try again");
  }
  co_return *job->result;
}

Result<std::shared_ptr<ImportJob>> Images::start_import(ImportRequest request) {
  constexpr unsigned kMostImports = 1024;
  if (imports_ >= kMostImports) {
    return fail(Code::no_capacity, kMostImports, " imports are queued; try again");
  }
  ++imports_;
  log_info("importing image ", quote(request.name));
  auto job = std::make_shared<ImportJob>();
  job->progress.stage = "queued";
  importers_.submit([this, job, request = std::move(request)] {
    const ProgressSink report = [&job](const ImportProgress& progress) {
      post([job, progress] {
        job->progress = progress;
        job->changed.set();
      });
    };
    auto result = store_->import(request, report, job->stop.get_token());
    log_info("image ", quote(request.name), result ? " is ready" : ": " + result.error().message);
    post([this, job, result = std::move(result)] {
      --imports_;
      job->result = result;
      job->changed.set();
      job->ended.set();
    });
  });
  return job;
}

Task<Result<>> Images::remove(const std::string& name) {
  const auto remove = [&] { return store_->remove(name); };
  co_return co_await remover_.run(remove);
}

}  // namespace dsec
