#include "image/omission_rules.h"

#include <algorithm>
#include <set>

#include "image/layer_tree.h"
#include "image/real_folder.h"

namespace dsec::image {
namespace {

constexpr size_t kMaxGlobs = 256;
constexpr size_t kMaxGlobBytes = 1024;
// For following links: names looked at, and the text of the globs that this adds.
constexpr Budget kLinkBudget{.entries = 200'000, .bytes = 16 * kMiB};

enum class Trace {
  history,  // Anything but a folder. $HOME may be anywhere.
  log,      // Regular files only: services need their folders, and links to /dev/stdout.
};

constexpr std::pair<Trace, std::string_view> kTraces[] = {
    {Trace::history, "/**/.*_history"},
    {Trace::history, "/**/.history"},
    {Trace::history, "/**/.histfile"},
    {Trace::history, "/**/.Rhistory"},
    {Trace::history, "/**/.lesshst"},
    {Trace::history, "/**/.viminfo"},
    {Trace::history, "/**/.local/share/fish/fish_history"},
    {Trace::history, "/**/.ipython/profile_*/history.sqlite*"},
    {Trace::log, "/var/log/**"},
    {Trace::log, "/**/.npm/_logs/*"},
    {Trace::log, "/**/npm-debug.log"},
    {Trace::log, "/**/yarn-error.log"},
    {Trace::log, "/**/.pip/pip.log"},
    {Trace::log, "/**/.gradle/daemon/*/*.log"},
};

using Names = std::span<const std::string_view>;

std::vector<std::string_view> names_in(std::string_view glob) {
  auto names = split(glob, '/');
  std::erase_if(names, [](std::string_view name) { return name.empty() || name == "."; });
  return names;
}

std::string joined(Names names) {
  std::string glob;
  for (const auto name : names) {
    glob += cat('/', name);
  }
  return glob;
}

// overlayfs records a change where the file really is. So for each link that a glob passes
// through, this adds the rest of the glob at the link's target.
class LinkFollower {
 public:
  LinkFollower(const SandboxFile& root, Budget& budget, GlobSet& globs)
      : root_(root), budget_(budget), globs_(globs) {}

  Result<> add(std::string_view glob) {
    const auto names = names_in(glob);
    globs_.add("", joined(names));
    auto followed = follow("", names);
    if (!followed && followed.error().code == Code::too_large) {
      return fail(Code::too_large, "the paths to leave out, up to ", quote(glob),
                  ", pass through too many folders and links; name fewer, or use **");
    }
    return followed;
  }

  // The glob's last name in the last real folder that the rest led to, if it led to any.
  const std::string& end() const { return end_; }

 private:
  Result<std::optional<Inode>> probe(const std::string& path) {
    DSEC_CHECK(spend(budget_, 1, 0));
    DSEC_TRY(file, root_.find(path.substr(1)));
    if (!file) {
      return std::nullopt;
    }
    Inode inode{.mode = file->status().st_mode};
    if (S_ISLNK(inode.mode)) {
      DSEC_TRY(target, file->target());
      inode.target = std::move(target);
    }
    return inode;
  }

  Result<std::vector<std::string>> matching(const std::string& folder, std::string_view pattern) {
    if (pattern.find_first_of("*?[") == std::string_view::npos) {
      return std::vector{std::string(pattern)};
    }
    DSEC_TRY(file, root_.find("." + folder));
    if (!file) {
      return {};
    }
    DSEC_TRY(names, file->list(budget_));
    GlobSet one;
    one.add("", cat('/', pattern));
    std::erase_if(names, [&](const std::string& name) {
      return !one.matches(one.enter(one.at_root(), name));
    });
    return std::move(names);
  }

  // It stops at **, which would have it search the whole image.
  Result<> follow(const std::string& folder, Names rest) {
    if (rest.size() == 1) {
      end_ = cat(folder, '/', rest[0]);
    }
    if (rest.size() < 2 || rest[0].find("**") != std::string_view::npos) {
      return {};
    }
    DSEC_TRY(names, matching(folder, rest[0]));
    rest = rest.subspan(1);
    for (const std::string& name : names) {
      const std::string path = cat(folder, '/', name);
      DSEC_TRY(inode, probe(path));
      std::optional<std::string> real;
      if (inode && S_ISDIR(inode->mode)) {
        real = path;
      } else if (inode && S_ISLNK(inode->mode)) {
        DSEC_TRY(target, real_folder(path, [this](const auto& step) { return probe(step); }));
        real = std::move(target);
      }
      if (!real || !seen_.emplace(*real, rest.size()).second) {
        continue;
      }
      DSEC_CHECK(spend(budget_, 0, real->size()));
      if (*real != path) {
        const std::string glob = joined(rest);
        DSEC_CHECK(spend(budget_, 0, (real->size() + glob.size()) * GlobSet::kCostOfByte));
        globs_.add(*real, glob);
      }
      DSEC_CHECK(follow(*real, rest));
    }
    return {};
  }

  const SandboxFile& root_;
  Budget& budget_;
  GlobSet& globs_;
  std::string end_;
  std::set<std::pair<std::string, size_t>> seen_;  // Folders, and how many names were left there.
};

std::string fault_of(std::string_view glob) {
  if (glob.size() > kMaxGlobBytes) {
    return cat("is longer than ", kMaxGlobBytes, " bytes");
  }
  if (!glob.starts_with('/')) {
    return "must start with /; use /**/NAME for a name in any folder";
  }
  if (glob.find('\0') != std::string_view::npos) {
    return "holds a NUL";
  }
  const auto names = names_in(glob);
  if (std::ranges::count(names, "..") > 0) {
    return "holds \"..\"; write the path without it";
  }
  return names.empty() ? "is the root; name something under it" : "";
}

}  // namespace

Result<> check_globs(const std::vector<std::string>& globs) {
  if (globs.size() > kMaxGlobs) {
    return fail(Code::invalid_request, globs.size(), " paths to leave out; the limit is ",
                kMaxGlobs);
  }
  for (const std::string& glob : globs) {
    if (const std::string fault = fault_of(glob); !fault.empty()) {
      return fail(Code::invalid_request, "the path to leave out ", quote(glob), ' ', fault);
    }
  }
  return {};
}

Result<OmissionRules> OmissionRules::make(const Omissions& omissions, const SandboxFile& merged) {
  DSEC_CHECK(check_globs(omissions.paths));
  OmissionRules rules;
  Budget budget = kLinkBudget;
  if (omissions.traces) {
    for (const auto& [trace, glob] : kTraces) {
      GlobSet& globs = trace == Trace::history ? rules.histories_ : rules.logs_;
      DSEC_CHECK(LinkFollower(merged, budget, globs).add(glob));
    }
  }
  for (const std::string& glob : omissions.paths) {
    LinkFollower follower(merged, budget, rules.named_);
    DSEC_CHECK(follower.add(glob));
    const bool is_plain = glob.find_first_of("*?[") == std::string::npos;
    rules.rules_.push_back({is_plain ? follower.end() : "", rules.named_.size()});
  }
  return rules;
}

OmissionRules::State OmissionRules::at_root() const {
  return {false, named_.at_root(), histories_.at_root(), logs_.at_root()};
}

OmissionRules::State OmissionRules::enter(const State& folder, std::string_view name) const {
  if (folder.is_named) {
    return {true};
  }
  GlobSet::State named = named_.enter(folder.named, name);
  if (named_.matches(named)) {
    for (const uint32_t place : named) {
      if (named_.names_or_enters(place)) {
        std::ranges::upper_bound(rules_, place, {}, &Rule::end)->met = true;
      }
    }
    return {true};
  }
  return {false, std::move(named), histories_.enter(folder.histories, name),
          logs_.enter(folder.logs, name)};
}

bool OmissionRules::omits(const State& state, uint32_t mode) const {
  return state.is_named || (!S_ISDIR(mode) && histories_.matches(state.histories)) ||
         (S_ISREG(mode) && logs_.matches(state.logs));
}

}  // namespace dsec::image
