// How each path on a walk stands with a task's `protected` and `editable` globs.
#pragma once

#include "audit/paths.h"
#include "audit/rules.h"
#include "audit/trees.h"
#include "image/glob_set.h"

namespace dsec::audit {

class Scope {
 public:
  // A glob that matches a folder covers all in it.
  struct Match {
    image::GlobSet::State state;
    bool is_covered = false;
  };

  struct Standing {
    Match protect;
    Match protect_by_name;
    Match editable;
    bool is_dull = false;   // Only a rule gives it a role.
    bool is_tools = false;  // Only a rule that names a tool's folder does.

    bool is_protected() const { return binding().is_covered; }
    bool may_hold_protected() const { return is_protected() || !binding().state.empty(); }
    bool is_skipped() const { return editable.is_covered || (is_dull && !may_hold_protected()); }
    const Match& binding() const { return is_tools ? protect_by_name : protect; }
  };

  Scope(Trees& trees, const Places& places, const Rules& rules);

  Standing at_root() const;
  // `path` is that of something in the folder.
  Standing enter(const Standing& folder, std::string_view path) const;
  Standing at(std::string_view path) const;
  Role role_at(std::string_view path, const Standing& standing) const;

 private:
  Trees& trees_;
  const Places& places_;
  image::GlobSet protect_;
  // A glob that covers a project must not make a finding of each commit, unless it names ".git".
  image::GlobSet protect_by_name_;
  image::GlobSet editable_;
};

}  // namespace dsec::audit
