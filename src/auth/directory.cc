#include "auth/directory.h"

#include <algorithm>

#include "base/crypto.h"

namespace dsec::auth {
namespace {

constexpr size_t kMostProjects = 1000;
constexpr size_t kMostKeys = 10'000;
constexpr size_t kMostKeysInProject = 1000;
constexpr size_t kDeepestKey = 8;

std::string project_record(std::string_view name) { return cat("projects/", name); }
std::string key_record(std::string_view id) { return cat("keys/", id); }

uint64_t now_ms() { return static_cast<uint64_t>(unix_millis()); }
bool has_expired(const Key& key) { return key.expires_at_ms != 0 && now_ms() >= key.expires_at_ms; }

Failure no_such_project(std::string_view name) {
  return fail(Code::not_found, "project ", quote(shown_project(name)),
              " not found; see \"dsec project ls\"");
}

Failure unknown_key() {
  return fail(Code::unauthenticated,
              "the API key is not this server's, or was revoked; \"dsec env\" prints its own");
}

}  // namespace

void Directory::load() {
  if (std::exchange(loaded_, records_.version()) == records_.version()) {
    return;
  }
  projects_ = {{"", Project()}};
  keys_.clear();
  ids_by_hash_.clear();
  for (const auto& [name, bytes] : records_.all()) {
    if (Project project;
        name.starts_with(project_record("")) && wire::decode_fields(bytes, project)) {
      projects_[project.name] = project;
    }
    if (Key key; name.starts_with(key_record("")) && wire::decode_fields(bytes, key) &&
                 key.role <= Role::admin) {
      ids_by_hash_[key.hash] = key.id;
      keys_[key.id] = key;
    }
  }
}

const std::map<std::string, Project, std::less<>>& Directory::projects() {
  load();
  return projects_;
}

std::vector<const Key*> Directory::lineage(const std::string& id) const {
  std::vector<const Key*> line;
  for (const std::string* next = &id; !next->empty(); next = &line.back()->created_by) {
    const auto key = keys_.find(*next);
    const auto project = key == keys_.end() ? projects_.end() : projects_.find(key->second.project);
    if (project == projects_.end() || project->second.id != key->second.project_id ||
        line.size() == kDeepestKey) {
      return {};
    }
    line.push_back(&key->second);
  }
  return line;
}

Result<Caller> Directory::holder_of(const std::string& key_id) {
  load();
  Caller caller;
  if (!key_id.empty()) {
    if (lineage(key_id).empty()) {
      return unknown_key();
    }
    caller.key = keys_.at(key_id);
  }
  if (has_expired(caller.key)) {
    return fail(Code::unauthenticated,
                "the API key has expired; get another with \"dsec key create\"");
  }
  caller.project = caller.key.project;
  return caller;
}

Result<Caller> Directory::identify(std::string_view key, std::string_view project) {
  load();
  std::string key_id;
  if (!same_secret(key, own_key_)) {
    const auto found = ids_by_hash_.find(sha256_hex(key));
    if (found == ids_by_hash_.end()) {
      return unknown_key();
    }
    key_id = found->second;
  }
  DSEC_TRY(caller, holder_of(key_id));
  if (!project.empty()) {
    DSEC_TRY(name, parse_project(project));
    if (!is_within(name, caller.key.project)) {
      return fail(Code::forbidden, "this key is for project ", quote(caller.key.project),
                  " and those below it, not for ", quote(project));
    }
    DSEC_CHECK(find_project(caller, name));
    caller.project = name;
  }
  return caller;
}

Task<Result<Caller>> Directory::authenticate(std::string_view key, std::string_view project) {
  if (auto caller = identify(key, project); caller || Clock::now() < may_catch_up_at_) {
    co_return caller;
  }
  may_catch_up_at_ = after(100ms);
  co_await records_.catch_up();  // Another node may have made it a moment ago.
  co_return identify(key, project);
}

Result<Project> Directory::find_project(const Caller& caller, const std::string& name) {
  const auto found = projects().find(name);
  if (found == projects_.end() || !is_within(name, caller.key.project)) {
    return no_such_project(name);
  }
  return found->second;
}

bool Directory::may_revoke(const Caller& caller, const Key& key) const {
  const auto line = lineage(key.id);
  const bool is_own = std::ranges::count(line, caller.key.id, &Key::id) > 0;
  return is_own || (!line.empty() && caller.key.role == Role::admin &&
                    is_within(key.project, caller.key.project));
}

std::vector<Key> Directory::keys_seen_by(const Caller& caller) {
  load();
  std::vector<Key> seen;
  for (const auto& [id, key] : keys_) {
    if (is_within(key.project, caller.project) && may_revoke(caller, key)) {
      seen.push_back(key);
    }
  }
  std::ranges::stable_sort(seen, {}, &Key::created_at_ms);
  return seen;
}

Task<Result<>> Directory::amend(const Decision& decide) {
  co_await amending_.until_free();
  const Exclusion::Turn turn(amending_);
  for (const Deadline deadline = after(10s); Clock::now() < deadline;) {
    DSEC_CO_CHECK(co_await records_.catch_up());
    load();
    RecordChanges changes;
    DSEC_CO_CHECK(decide(changes));
    for (const auto& [id, key] : keys_) {
      if (changes.size() < kMostRecordChanges && (has_expired(key) || lineage(id).empty())) {
        changes.try_emplace(key_record(id));
      }
    }
    DSEC_CO_TRY(committed, co_await records_.commit(loaded_, changes));
    if (committed) {
      co_return ok();
    }
  }
  co_return fail(Code::no_capacity, "other nodes keep changing the projects and keys; try again");
}

Result<> Directory::check_manages(const Caller& caller, const std::string& name) {
  if (name.empty()) {
    return fail(Code::forbidden,
                "the project \"root\" always exists, and has no quota; make one below it");
  }
  if (caller.key.role != Role::admin || name == caller.key.project ||
      !is_within(name, caller.key.project)) {
    return fail(Code::forbidden, "only an admin of a project above ", quote(shown_project(name)),
                " can make, change or remove it");
  }
  return {};
}

Result<> Directory::check_below_others(const Project& project) const {
  const Quota& own = project.quota;
  for (auto name = parent_of(project.name); !name.empty(); name = parent_of(name)) {
    const Quota& above = projects_.find(name)->second.quota;
    const std::tuple<std::string_view, uint64_t, uint64_t> bounds[] = {
        {"max_sandboxes", own.most.sandboxes, above.most.sandboxes},
        {"max_cpu_cores", own.most.cpu_millis, above.most.cpu_millis},
        {"max_memory_mb", own.most.memory_mb, above.most.memory_mb},
        {"max_creates_per_s", own.creates_per_1000_s, above.creates_per_1000_s}};
    for (const auto& [field, wanted, most] : bounds) {
      if (most != 0 && wanted > most) {
        return fail(Code::invalid_request, quote(field), " must not be above that of project ",
                    quote(name));
      }
    }
  }
  return {};
}

Task<Result<Project>> Directory::create_project(const Caller& caller, const std::string& name,
                                                const Quota& quota) {
  const Project project{name, random_hex(8), now_ms(), quota};
  const Decision decide = [&](RecordChanges& changes) -> Result<> {
    DSEC_CHECK(check_manages(caller, name));
    DSEC_CHECK(find_project(caller, std::string(parent_of(name))));
    if (projects_.contains(name)) {
      return fail(Code::name_exists, "project ", quote(name),
                  " exists; \"dsec project set\" changes it");
    }
    if (projects_.size() > kMostProjects) {
      return fail(Code::too_large, "there may be ", kMostProjects, " projects; remove some");
    }
    changes[project_record(name)] = wire::encode_fields(project);
    return check_below_others(project);
  };
  DSEC_CO_CHECK(co_await amend(decide));
  co_return project;
}

Task<Result<Project>> Directory::change_quota(const Caller& caller, const std::string& name,
                                              const std::function<void(Quota&)>& change) {
  Project project;
  const Decision decide = [&](RecordChanges& changes) -> Result<> {
    DSEC_TRY(found, find_project(caller, name));
    DSEC_CHECK(check_manages(caller, name));
    project = found;
    change(project.quota);
    changes[project_record(name)] = wire::encode_fields(project);
    return check_below_others(project);
  };
  DSEC_CO_CHECK(co_await amend(decide));
  co_return project;
}

Task<Result<>> Directory::remove_project(const Caller& caller, const std::string& name) {
  const Decision decide = [&](RecordChanges& changes) -> Result<> {
    DSEC_CHECK(find_project(caller, name));
    DSEC_CHECK(check_manages(caller, name));
    for (const auto& [other, project] : projects_) {
      if (other != name && is_within(other, name)) {
        return fail(Code::invalid_request, "project ", quote(other),
                    " is below it; remove that first");
      }
    }
    changes.try_emplace(project_record(name));
    return {};
  };
  co_return co_await amend(decide);
}

Result<> Directory::check_delegation(const Caller& caller, const Key& key) const {
  const Key& maker = caller.key;
  if (key.role > maker.role) {
    return fail(Code::forbidden, "a key with the role ", name_of(maker.role),
                " cannot give the role ", name_of(key.role));
  }
  if (maker.expires_at_ms != 0 && key.expires_at_ms > maker.expires_at_ms) {
    return fail(Code::forbidden,
                "a key cannot make one that outlives it; leave out \"expires_in_s\", or lower it");
  }
  if (lineage(maker.id).size() >= kDeepestKey) {
    return fail(Code::forbidden, "keys may be made from keys only ", kDeepestKey, " deep");
  }
  size_t all = 0;
  size_t own = 0;
  for (const auto& [id, other] : keys_) {
    const size_t weight = has_expired(other) || lineage(id).empty() ? 0 : 1;
    all += weight;
    own += other.project == key.project ? weight : 0;
  }
  if (all >= kMostKeys || own >= kMostKeysInProject) {
    return fail(Code::too_large, "there may be ", kMostKeys, " keys, and ", kMostKeysInProject,
                " in a project; revoke some");
  }
  return {};
}

Task<Result<NewKey>> Directory::create_key(const Caller& caller, const KeyRequest& request) {
  if (!is_within(request.project, caller.key.project)) {
    co_return fail(Code::forbidden, "this key is for project ", quote(caller.key.project),
                   ", and makes keys only for that and those below it");
  }
  NewKey made{.text = "e2b_" + random_hex(20)};
  made.key = {random_hex(8),
              sha256_hex(made.text),
              request.name,
              request.project,
              "",
              request.role,
              now_ms(),
              request.lifetime ? now_ms() + static_cast<uint64_t>(*request.lifetime / 1ms)
                               : caller.key.expires_at_ms,
              caller.key.id};
  const Decision decide = [&](RecordChanges& changes) -> Result<> {
    DSEC_TRY(project, find_project(caller, request.project));
    made.key.project_id = project.id;
    changes[key_record(made.key.id)] = wire::encode_fields(made.key);
    return check_delegation(caller, made.key);
  };
  DSEC_CO_CHECK(co_await amend(decide));
  co_return made;
}

Task<Result<>> Directory::revoke_key(const Caller& caller, const std::string& id) {
  const Decision decide = [&](RecordChanges& changes) -> Result<> {
    const auto found = keys_.find(id);
    if (found == keys_.end() || !may_revoke(caller, found->second)) {
      // Someone may have given the key itself, which must not be echoed into logs.
      return fail(Code::not_found, "no key has that id; see \"dsec key ls\"");
    }
    changes.try_emplace(key_record(id));
    return {};
  };
  co_return co_await amend(decide);
}

}  // namespace dsec::auth
