// The projects and keys: who a key is, and who may change which.
#pragma once

#include <unordered_map>

#include "async/exclusion.h"
#include "auth/model.h"
#include "auth/names.h"
#include "auth/records.h"

namespace dsec::auth {

struct KeyRequest {
  std::string name;
  std::string project;
  Role role = Role::runner;
  std::optional<Duration> lifetime;  // None: as long as its maker's.
};

struct NewKey {
  Key key;
  std::string text;
};

class Directory {
 public:
  Directory(Records& records, std::string own_key)
      : records_(records), own_key_(std::move(own_key)) {}

  // `project` is as the caller wrote it, or empty for the key's own.
  Task<Result<Caller>> authenticate(std::string_view key, std::string_view project);
  // For a token that was made for a key. An empty id is the server's own key's.
  Result<Caller> holder_of(const std::string& key_id);

  // By name, the root included. Valid until the next suspension.
  const std::map<std::string, Project, std::less<>>& projects();
  // Others than the caller's are not_found.
  Result<Project> find_project(const Caller& caller, const std::string& name);
  std::vector<Key> keys_seen_by(const Caller& caller);
  Task<Result<>> catch_up() { return records_.catch_up(); }

  Task<Result<Project>> create_project(const Caller& caller, const std::string& name,
                                       const Quota& quota);
  Task<Result<Project>> change_quota(const Caller& caller, const std::string& name,
                                     const std::function<void(Quota&)>& change);
  Task<Result<>> remove_project(const Caller& caller, const std::string& name);
  Result<> check_manages(const Caller& caller, const std::string& name);

  Task<Result<NewKey>> create_key(const Caller& caller, const KeyRequest& request);
  Task<Result<>> revoke_key(const Caller& caller, const std::string& id);

 private:
  using Decision = std::function<Result<>(RecordChanges&)>;

  void load();
  Result<Caller> identify(std::string_view key, std::string_view project);
  // The key, its maker, and so on. Empty if one of them or its project has gone.
  std::vector<const Key*> lineage(const std::string& id) const;
  bool may_revoke(const Caller& caller, const Key& key) const;
  Result<> check_below_others(const Project& project) const;
  Result<> check_delegation(const Caller& caller, const Key& key) const;
  Task<Result<>> amend(const Decision& decide);

  Records& records_;
  std::string own_key_;
  uint64_t loaded_ = UINT64_MAX;
  std::map<std::string, Project, std::less<>> projects_;
  std::map<std::string, Key> keys_;
  std::unordered_map<std::string, std::string> ids_by_hash_;
  Exclusion amending_;
  Deadline may_catch_up_at_;  // So that bad keys put little load on etcd.
};

}  // namespace dsec::auth
