// Projects and keys in etcd.
#pragma once

#include "auth/records.h"
#include "cluster/mirror.h"

namespace dsec::cluster {

class SharedRecords final : public auth::Records {
 public:
  // It is awaited after each change, with its revision.
  using Announce = std::function<Task<>(int64_t)>;

  SharedRecords(Etcd& etcd, Mirror& mirror) : etcd_(etcd), mirror_(mirror) {}
  void announce_with(Announce announce) { announce_ = std::move(announce); }

  auth::RecordMap all() const override;
  uint64_t version() const override;
  Task<Result<>> catch_up() override;
  Task<Result<bool>> commit(uint64_t version, const auth::RecordChanges& changes) override;

 private:
  Etcd& etcd_;
  Mirror& mirror_;
  Announce announce_;
};

// For the machine that founds a cluster.
Task<Result<>> upload_records(Etcd& etcd, const auth::RecordMap& records);

}  // namespace dsec::cluster
