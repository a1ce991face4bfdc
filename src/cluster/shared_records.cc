#include "cluster/shared_records.h"

namespace dsec::cluster {
namespace {

constexpr std::string_view kRecordKeys = "live/auth/";
// Written with every change of them.
constexpr std::string_view kRecordsVersion = "live/auth-version";

Transaction transaction_for(const auth::RecordChanges& changes) {
  Transaction transaction;
  transaction.writes.push_back({std::string(kRecordsVersion), ""});
  for (const auto& [name, value] : changes) {
    transaction.writes.push_back({cat(kRecordKeys, name), value});
  }
  return transaction;
}

}  // namespace

auth::RecordMap SharedRecords::all() const {
  auth::RecordMap records;
  for (const auto& [key, entry] : mirror_.entries()) {
    if (key.starts_with(kRecordKeys)) {
      records[key.substr(kRecordKeys.size())] = entry.value.value_or("");
    }
  }
  return records;
}

uint64_t SharedRecords::version() const {
  return static_cast<uint64_t>(mirror_.revision_of(kRecordsVersion));
}

Task<Result<>> SharedRecords::catch_up() { return mirror_.catch_up(std::string(kRecordsVersion)); }

Task<Result<bool>> SharedRecords::commit(uint64_t version, const auth::RecordChanges& changes) {
  Transaction transaction = transaction_for(changes);
  transaction.unchanged.emplace_back(kRecordsVersion, version);
  DSEC_CO_TRY(revision, co_await etcd_.commit(transaction));
  if (revision != 0) {
    co_await announce_(revision);
  }
  co_return revision != 0;
}

Task<Result<>> upload_records(Etcd& etcd, const auth::RecordMap& records) {
  auth::RecordChanges changes;
  size_t left = records.size();
  for (const auto& [name, value] : records) {
    changes[name] = value;
    if (--left == 0 || changes.size() == auth::kMostRecordChanges) {
      const Transaction transaction = transaction_for(std::exchange(changes, {}));
      DSEC_CO_CHECK(co_await etcd.commit(transaction));
    }
  }
  co_return ok();
}

}  // namespace dsec::cluster
