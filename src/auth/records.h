// Where projects and keys are kept: in a file on one machine, and in etcd for a cluster.
#pragma once

#include <map>
#include <optional>

#include "async/workers.h"

namespace dsec::auth {

using RecordMap = std::map<std::string, std::string>;
// With no value, the record goes.
using RecordChanges = std::map<std::string, std::optional<std::string>>;
constexpr size_t kMostRecordChanges = 100;

class Records {
 public:
  virtual ~Records() = default;

  // As last known. The version changes whenever they do.
  virtual RecordMap all() const = 0;
  virtual uint64_t version() const = 0;

  // Takes in every change that was made before the call.
  virtual Task<Result<>> catch_up() = 0;
  // Makes all of them, or with false none, if the records are no longer at that version.
  virtual Task<Result<bool>> commit(uint64_t version, const RecordChanges& changes) = 0;
};

class FileRecords final : public Records {
 public:
  static Result<std::unique_ptr<FileRecords>> open(const std::string& path);

  RecordMap all() const override { return records_; }
  uint64_t version() const override { return version_; }
  Task<Result<>> catch_up() override { co_return ok(); }
  // One at a time.
  Task<Result<bool>> commit(uint64_t version, const RecordChanges& changes) override;

 private:
  std::string path_;
  RecordMap records_;
  uint64_t version_ = 1;
  Workers writer_{"dsec-records", 1};
};

}  // namespace dsec::auth
