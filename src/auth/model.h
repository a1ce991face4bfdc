// Projects, keys and quotas, as they are stored in wire form, and who is making a request.
#pragma once

#include "agent/protocol/wire.h"

namespace dsec::auth {

struct Amounts {
  uint64_t sandboxes = 0;
  uint64_t cpu_millis = 0;
  uint64_t memory_mb = 0;
  DSEC_WIRE(sandboxes, cpu_millis, memory_mb)

  Amounts& operator+=(const Amounts& more) {
    sandboxes += more.sandboxes;
    cpu_millis += more.cpu_millis;
    memory_mb += more.memory_mb;
    return *this;
  }
  Amounts& operator-=(const Amounts& less) {
    sandboxes -= less.sandboxes;
    cpu_millis -= less.cpu_millis;
    memory_mb -= less.memory_mb;
    return *this;
  }
  bool operator==(const Amounts&) const = default;
};

// Zero is none.
struct Quota {
  Amounts most;
  uint64_t creates_per_1000_s = 0;
  DSEC_WIRE(most, creates_per_1000_s)

  bool operator==(const Quota&) const = default;
};

struct Project {
  std::string name;
  std::string id;  // So that a key of one that was removed opens no new one of that name.
  uint64_t created_at_ms = 0;
  Quota quota;
  DSEC_WIRE(name, id, created_at_ms, quota)
};

// Each may do what those before it may.
enum class Role : uint8_t { viewer, runner, admin };
constexpr std::string_view kRoleNames = "viewer runner admin";
inline std::string_view name_of(Role role) {
  return split(kRoleNames, ' ').at(static_cast<size_t>(role));
}

struct Key {
  std::string id;  // Empty for the server's own.
  std::string hash;
  std::string name;
  std::string project;
  std::string project_id;
  Role role = Role::admin;
  uint64_t created_at_ms = 0;
  uint64_t expires_at_ms = 0;  // Zero: never.
  std::string created_by;
  DSEC_WIRE(id, hash, name, project, project_id, role, created_at_ms, expires_at_ms, created_by)
};

struct Caller {
  Key key;
  std::string project;  // The one that it acts in.

  bool is_operator() const { return key.project.empty() && key.role == Role::admin; }
};

}  // namespace dsec::auth
