#include "node/verify/plan.h"

#include <algorithm>

#include "image/attributes.h"
#include "image/layer_tree.h"
#include "node/verify/paths.h"

namespace dsec::verify {
namespace {

using image::Inode;
using Action = Planned::Action;
using Decision = Result<std::optional<Planned>>;  // Nothing if the path stays as it is.

constexpr image::Budget kPlanBudget{.entries = 1'000'000, .bytes = 256 * kMiB};
// The kernel stamps files by a clock that may be this far behind.
constexpr int64_t kClockLagMs = 10;

// A path on the walk.
struct Spot {
  const Spot* parent = nullptr;
  std::string path;
  size_t depth = 0;
  AgentFile agent;
  StackPlace base;
  StackPlace top;                  // What the verifier has there before any change.
  const Planned* files = nullptr;  // The hidden files at or under it.
  Standing standing;
  bool moved = false;     // A folder above it came there after the base was taken.
  bool reported = false;  // A folder above it is listed as dropped.
};

bool has_same_access(const Inode& left, const Inode& right) {
  return left.mode == right.mode && left.uid == right.uid && left.gid == right.gid;
}

void merge_files(const Planned& files, Planned& folder) {
  folder.holds_hidden = files.holds_hidden;
  for (const auto& [name, file] : files.children) {
    if (file.is_folder()) {
      merge_files(file, folder.children[name]);
    } else {
      folder.children[name] = file;
    }
  }
}

class Planner {
 public:
  Planner(Trees& trees, const Rules& rules, const Circumstances& circumstances)
      : trees_(trees), rules_(rules), circumstances_(circumstances) {
    for (const std::string_view name : names_along(circumstances.workdir)) {
      made_at_start_.push_back(cat(made_at_start_.empty() ? "" : made_at_start_.back(), '/', name));
    }
    made_at_start_.emplace_back("/tmp");
  }

  Result<> plan_children(const Spot& folder, Planned& planned) {
    DSEC_TRY(names, trees_.names_to_compare(folder.agent, folder.base));
    for (const std::string& name : names) {
      if (folder.depth == 0 && is_kernel_folder(name)) {
        continue;
      }
      DSEC_TRY(decision, plan_child(folder, name));
      if (decision) {
        // Links are judged, and a file's other names made, by their whole paths.
        const bool holds_path = S_ISLNK(decision->inode.mode) || !decision->origin.identity.empty();
        const size_t bytes = name.size() + (holds_path ? folder.path.size() + name.size() : 0);
        DSEC_CHECK(image::spend(budget_, 1, bytes + image::cost_in_memory(decision->inode)));
        planned.children.emplace(name, std::move(*decision));
      }
    }
    return {};
  }

  // One more than kMostDropped, if there are more.
  std::vector<std::string> take_dropped() { return std::move(dropped_); }

 private:
  std::nullopt_t drop(const Spot& spot) {
    if (!spot.reported && dropped_.size() <= kMostDropped) {
      dropped_.push_back(spot.path);
    }
    return std::nullopt;
  }

  // Whether it has not been touched since the base was taken.
  bool predates_base(const AgentFile& file) const {
    const timespec changed = file.upper ? file.upper->status().st_ctim : timespec{};
    return file.upper && changed.tv_sec * 1000 + changed.tv_nsec / 1'000'000 + kClockLagMs <
                             circumstances_.base_taken_at_ms;
  }

  Decision plan_child(const Spot& folder, const std::string& name) {
    Spot spot{.parent = &folder,
              .path = cat(folder.path, '/', name),
              .depth = folder.depth + 1,
              .files = folder.files != nullptr ? folder.files->find(name) : nullptr,
              .standing = rules_.enter(folder.standing, name),
              .moved = folder.moved || (folder.agent.hides_below && !predates_base(folder.agent)),
              .reported = folder.reported};
    if (spot.depth > image::kMaxDepth || spot.path.size() > image::kMaxPathBytes) {
      return drop(spot);
    }
    if (!spot.standing.may_hold_taken() && (spot.reported || dropped_.size() > kMostDropped)) {
      return std::nullopt;
    }
    DSEC_TRY(agent, trees_.child(folder.agent, spot.path, name));
    DSEC_TRY(base, trees_.child(folder.base, name));
    DSEC_TRY(top, trees_.is_hidden(folder.top) ? trees_.child(folder.top, name) : base);
    spot.agent = std::move(agent);
    spot.base = std::move(base);
    spot.top = std::move(top);
    // A hidden file, or a hidden layer's deletion, goes over whatever the agent did.
    DSEC_TRY(is_stand_in, spot.standing.is_taken() ? stands_in_for_sealed(spot, name) : false);
    if (is_stand_in || (spot.files != nullptr && !spot.files->is_folder()) ||
        (trees_.is_hidden(spot.top) && !spot.top.is_folder()) ||
        (spot.base.exists() && !spot.top.exists())) {
      spot.standing = {.restored = true};
    }
    if (spot.agent.is_folder()) {
      return spot.top.is_folder() ? plan_shared_folder(spot) : plan_new_folder(spot);
    }
    return plan_other(spot);
  }

  // Whether that name in the folder is hidden or restored.
  Result<bool> is_sealed(const Spot& folder, const std::string& name) {
    if ((folder.files != nullptr && folder.files->find(name) != nullptr) ||
        rules_.enter(folder.standing, name).restored) {
      return true;
    }
    DSEC_TRY(top, trees_.is_hidden(folder.top) ? trees_.child(folder.top, name) : StackPlace());
    return trees_.is_hidden(top);
  }

  // Python runs __pycache__/NAME.TAG.pyc in place of NAME.py, without a check if its header says
  // so.
  Result<bool> stands_in_for_sealed(const Spot& spot, const std::string& name) {
    const Spot& folder = *spot.parent;
    if (name == "__pycache__" && spot.agent.exists() && !spot.agent.is_folder()) {
      return folder.files != nullptr || trees_.is_hidden(folder.top) ||
             !folder.standing.restore.empty();
    }
    if (!folder.path.ends_with("/__pycache__") || !name.ends_with(".pyc")) {
      return false;
    }
    for (size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
      DSEC_TRY(sealed, is_sealed(*folder.parent, name.substr(0, dot) + ".py"));
      if (sealed) {
        return true;
      }
    }
    return false;
  }

  // A set-user-ID program would give its owner's rights to tests that run as another user.
  Decision take(const Spot& spot) {
    if (!spot.agent.exists()) {
      return Planned{Action::remove};
    }
    DSEC_TRY(inode, trees_.describe(spot.agent, true));
    Planned planned{Action::take, std::move(inode)};
    if (S_ISREG(planned.inode.mode)) {
      planned.inode.mode &= ~(S_ISUID | S_ISGID);
      planned.inode.xattrs.erase(image::kCapability);
      planned.origin = Trees::origin_of(spot.agent);
    }
    return planned;
  }

  // The agent has no folder there.
  Decision plan_other(Spot& spot) {
    const bool is_taken = spot.standing.is_taken();
    DSEC_TRY(same, is_unchanged(spot, is_taken));
    if (same) {
      return std::nullopt;
    }
    if (is_taken && spot.files == nullptr && !trees_.is_hidden(spot.top)) {
      DSEC_TRY(must_stay, rules_.restores_under(trees_, spot.base, spot.standing, search_budget_));
      if (!must_stay) {
        return take(spot);
      }
    }
    drop(spot);
    if (!spot.top.is_folder() || !spot.standing.may_hold_taken()) {
      return std::nullopt;
    }
    // The folder stays, but what is kept in it has gone.
    spot.reported = true;
    Planned planned;
    DSEC_CHECK(plan_children(spot, planned));
    return planned.children.empty() ? std::nullopt : std::optional(std::move(planned));
  }

  Decision plan_shared_folder(const Spot& spot) {
    DSEC_TRY(inode, trees_.describe(spot.agent, spot.standing.is_taken()));
    const bool is_in_base = spot.base.is_folder();
    const bool differs = !is_in_base || !has_same_access(inode, spot.base.inode());
    // A folder with hidden files may be closed to the user who runs the agent's code.
    const bool holds_hidden = trees_.is_hidden(spot.top) || spot.files != nullptr;
    const bool is_closed = holds_hidden && (spot.top.inode().mode & S_IRWXO) == 0;
    Planned planned;
    if (spot.standing.is_taken() && !is_closed) {
      if (differs || inode.xattrs != spot.base.inode().xattrs) {
        planned = {Action::take, std::move(inode)};
      }
    } else if (differs && is_in_base) {
      drop(spot);
    }
    DSEC_CHECK(plan_children(spot, planned));
    const bool is_idle = planned.action == Action::pass && planned.children.empty();
    return is_idle ? std::nullopt : std::optional(std::move(planned));
  }

  Decision plan_new_folder(const Spot& spot) {
    const bool is_taken = spot.standing.is_taken();
    // The verifier gets these anyway, so only what is in them is news.
    const bool is_due = (spot.files != nullptr && spot.files->is_folder()) ||
                        std::ranges::count(made_at_start_, spot.path) > 0;
    if (!is_taken && (spot.top.exists() || !(is_due || spot.standing.may_hold_taken()))) {
      return drop(spot);
    }
    const size_t listed = dropped_.size();
    DSEC_TRY(planned, take(spot));
    if (!is_taken && is_due) {
      planned = Planned();
    }
    DSEC_CHECK(plan_children(spot, *planned));
    if (is_taken || !planned->children.empty()) {
      return std::move(planned);
    }
    if (is_due) {
      return std::nullopt;
    }
    dropped_.resize(listed);
    return drop(spot);
  }

  // Unless `exactly`, a new time alone is no change, and what a snapshot took is not read again.
  Result<bool> is_unchanged(const Spot& spot, bool exactly) {
    const AgentFile& agent = spot.agent;
    if (!exactly && circumstances_.base_is_own && !spot.moved && predates_base(agent)) {
      return true;  // Even if the snapshot left it out, as it does logs.
    }
    if (!agent.exists() || !spot.base.exists()) {
      return agent.exists() == spot.base.exists();
    }
    const bool is_stored = agent.live() == nullptr;
    if (is_stored && agent.below.parts.front().layer == spot.base.parts.front().layer) {
      return true;
    }
    const Inode& before = spot.base.inode();
    DSEC_TRY(now, trees_.describe(agent, true));
    if (!has_same_access(now, before) || now.size != before.size || now.target != before.target ||
        now.xattrs != before.xattrs) {
      return false;
    }
    if (!S_ISREG(now.mode)) {
      return true;
    }
    const bool same_time =
        now.mtime.tv_sec == before.mtime.tv_sec && now.mtime.tv_nsec == before.mtime.tv_nsec;
    if (exactly && !same_time) {
      return false;
    }
    const bool is_old = is_stored ? circumstances_.base_taken_at_ms != 0 : predates_base(agent);
    if (now.size == 0 || (!exactly && same_time && is_old)) {
      return true;
    }
    const auto same = compare_content(spot, now);
    // The agent can make a file unreadable, as by a lease. That matters only if the file is kept.
    return same || traits(same.error().code).platform_fault ? same : false;
  }

  Result<bool> compare_content(const Spot& spot, const Inode& now) {
    DSEC_TRY(ours, trees_.read(spot.path, now, Trees::origin_of(spot.agent)));
    DSEC_TRY(theirs, trees_.read(spot.path, spot.base.inode(), Trees::origin_of(spot.base)));
    return same_bytes(*ours, *theirs);
  }

  Trees& trees_;
  const Rules& rules_;
  const Circumstances& circumstances_;
  std::vector<std::string> made_at_start_;
  std::vector<std::string> dropped_;
  image::Budget budget_ = kPlanBudget;
  image::Budget search_budget_;
};

}  // namespace

Result<Plan> make_plan(Trees& trees, const VerifyRequest& request,
                       const Circumstances& circumstances) {
  DSEC_TRY(agent, trees.open());
  DSEC_TRY(rules, Rules::make(trees, request));
  const Spot root{.agent = std::move(agent),
                  .base = trees.base_root(),
                  .top = trees.top_root(),
                  .files = &rules.files(),
                  .standing = rules.at_root()};
  Planner planner(trees, rules, circumstances);
  Plan plan;
  if (auto walked = planner.plan_children(root, plan.root); !walked) {
    if (walked.error().code == Code::too_large) {
      return fail(Code::too_large, "the sandbox has changed too many files: a verify keeps ",
                  kPlanBudget.entries, ", with ", kPlanBudget.bytes / kMiB,
                  " MiB of names, and looks at ", image::Budget().entries);
    }
    return Failure(std::move(walked.error()));
  }
  merge_files(rules.files(), plan.root);
  DSEC_TRY(dropped, drop_unsafe_links(trees, rules, plan.root));
  std::ranges::move(planner.take_dropped(), std::back_inserter(dropped));
  plan.dropped_truncated = dropped.size() > kMostDropped;
  dropped.resize(std::min(dropped.size(), kMostDropped));
  std::ranges::sort(dropped);
  plan.dropped = std::move(dropped);
  return plan;
}

}  // namespace dsec::verify
