// etcd's v3 API, through its JSON gateway. Keys are relative to the cluster's prefix.
#pragma once

#include "cluster/settings.h"
#include "http/link.h"
#include "node/gate.h"

namespace boost::json {
class object;
}

namespace dsec::cluster {

struct EtcdEntry {
  std::string key;
  std::optional<std::string> value;  // None: it is absent, or has been deleted.
  int64_t revision = 0;              // Of its last change.
};

struct EtcdListing {
  std::vector<EtcdEntry> entries;
  int64_t revision = 0;
};

struct EtcdWrite {
  std::string key;
  std::optional<std::string> value;  // None: delete it.
  int64_t lease = 0;
};

struct Transaction {
  std::vector<std::pair<std::string, int64_t>>
      unchanged;  // Keys, and their revisions. Zero: absent.
  std::vector<EtcdWrite> writes;
};

// Every failure is node_unavailable.
class Etcd {
 public:
  static Result<std::unique_ptr<Etcd>> open(const Settings& settings);

  Task<Result<EtcdEntry>> get(std::string key);
  Task<Result<EtcdListing>> list(std::string prefix);
  // Gives its revision, or zero if a key had changed. After a failure it may have been made.
  Task<Result<int64_t>> commit(const Transaction& transaction);

  Task<Result<int64_t>> grant(Duration ttl);
  // Gives how long it now lasts. Zero: it has expired.
  Task<Result<Duration>> renew(int64_t lease, Duration patience);

  // Gives each batch of changes after that revision, until the deadline. It fails if they have been
  // compacted, or if another call finds the member gone.
  using ChangeSink = std::function<void(const std::vector<EtcdEntry>&)>;
  Task<Result<>> watch(std::string prefix, int64_t revision, Deadline deadline,
                       const ChangeSink& sink);

 private:
  using Json = boost::json::object;

  http::Message message_for(std::string_view route, const Json& request) const;
  Task<Result<Json>> call(std::string_view route, const Json& request, Duration patience,
                          bool may_repeat);
  Task<Result<Json>> call_in_turn(std::string_view route, const Json& request, Duration patience,
                                  bool may_repeat);
  Task<Result<Json>> ask_member(const http::Message& message, Duration patience);
  Task<Result<EtcdListing>> range(const Json& request);
  Json keys_under(const std::string& prefix) const;
  EtcdEntry entry_in(const Json& pair) const;

  std::string prefix_;
  std::vector<http::Origin> members_;
  std::shared_ptr<http::Tls> tls_;
  size_t failures_ = 0;  // It also picks the member.
  std::vector<std::unique_ptr<http::Link>> idle_;
  unsigned in_flight_ = 0;
  Gate turn_;
};

}  // namespace dsec::cluster
