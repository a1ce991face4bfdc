// Reports each byte of an upload once, however often it is sent.
#pragma once

#include "store/attempts.h"
#include "store/object_store.h"

namespace dsec::store {

class UploadMeter {
 public:
  explicit UploadMeter(const UploadProgress& progress) : progress_(progress) {}

  Result<> reach(uint64_t total) {
    if (!progress_ || total <= reported_) {
      return {};
    }
    verdict_ = progress_(total - std::exchange(reported_, total));
    if (!verdict_) {
      return fail_as(ECANCELED, "the upload was stopped");
    }
    return {};
  }

  // The caller's own error, if it stopped the upload. That is not the store's fault.
  const Result<>& verdict() const { return verdict_; }

 private:
  const UploadProgress& progress_;
  uint64_t reported_ = 0;
  Result<> verdict_;
};

}  // namespace dsec::store
