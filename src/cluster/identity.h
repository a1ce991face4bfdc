// Founding a cluster, or showing that this node belongs in the one that etcd has.
#pragma once

#include "auth/records.h"
#include "cluster/etcd.h"
#include "store/object_store.h"

namespace dsec::cluster {

struct Identity {
  std::string machine;  // Tells two state directories apart, whatever their nodes are called.
  std::string secret;
  std::string api_key;
};

// What a machine brings to a cluster that it founds.
struct Founder {
  std::string api_key;
  auth::RecordMap records;
};

// At start-up, and blocking. What a node has once found, it keeps in `folder`, and needs neither
// etcd nor the store to find again.
Task<Result<Identity>> establish_identity(Etcd& etcd, const Settings& settings,
                                          const StoreAddress& store, const std::string& folder,
                                          const Founder& founder);

}  // namespace dsec::cluster
