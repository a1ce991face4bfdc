// This node's copy of what etcd has of nodes, projects and keys. A file keeps it for a restart
// while etcd is away.
#pragma once

#include "async/workers.h"
#include "cluster/etcd.h"

namespace dsec::cluster {

constexpr std::string_view kMirrored = "live/";

class Mirror {
 public:
  using Entries = std::map<std::string, EtcdEntry, std::less<>>;

  // Starts from the file, if there is one.
  Mirror(Etcd& etcd, std::string path);

  const Entries& entries() const { return entries_; }
  // Zero if it is absent.
  int64_t revision_of(std::string_view key) const;
  void on_change(std::function<void()> notify) { on_change_ = std::move(notify); }

  Task<Result<>> reload();
  // Takes in at least the last change of that key. It fails at once while etcd is known to be away.
  Task<Result<>> catch_up(std::string key);
  // For a revision at which a mirrored key changed.
  Task<Result<>> until(int64_t revision);

  Task<> follow();

 private:
  void apply(const std::vector<EtcdEntry>& changes);
  void changed();
  Task<> save();

  Etcd& etcd_;
  std::string path_;
  Entries entries_;
  int64_t revision_ = 0;
  std::optional<Error> outage_;
  std::function<void()> on_change_ = [] {};
  Event advanced_;
  bool is_unsaved_ = false;
  bool is_saving_ = false;
  Workers writer_{"dsec-mirror", 1};
};

}  // namespace dsec::cluster
