// Decides which paths a snapshot leaves out.
#pragma once

#include "image/glob_set.h"
#include "image/sandbox_file.h"
#include "image/snapshot.h"

namespace dsec::image {

class OmissionRules {
 public:
  // How a path stands with the rules.
  struct State {
    bool is_named = false;  // It, or a folder above it.
    GlobSet::State named;
    GlobSet::State histories;
    GlobSet::State logs;
  };

  // The links that the globs pass through are looked up in `merged`, the sandbox's root.
  static Result<OmissionRules> make(const Omissions& omissions, const SandboxFile& merged);

  State at_root() const;
  State enter(const State& folder, std::string_view name) const;
  bool omits(const State& state, uint32_t mode) const;
  bool is_history(const State& state) const { return histories_.matches(state.histories); }

  // One for each of Omissions::paths.
  struct Rule {
    std::string plain_path;    // Where it really is, if it was named with no wildcard.
    uint32_t end = 0;          // Of its places in `named_`.
    mutable bool met = false;  // Whether `enter` has come to what it names, or left that out.
  };
  const std::vector<Rule>& rules() const { return rules_; }

 private:
  GlobSet named_;
  GlobSet histories_;
  GlobSet logs_;
  std::vector<Rule> rules_;
};

}  // namespace dsec::image
