#include "auth/quota_book.h"

#include <algorithm>

#include "auth/names.h"

namespace dsec::auth {
namespace {

// It, and those above it but for the root.
std::vector<const Project*> chain_of(std::string_view name, const Projects& projects) {
  std::vector<const Project*> chain;
  for (; !name.empty(); name = parent_of(name)) {
    if (const auto found = projects.find(name); found != projects.end()) {
      chain.push_back(&found->second);
    }
  }
  return chain;
}

double creates_per_s(const Project& project) {
  return static_cast<double>(project.quota.creates_per_1000_s) / 1000;
}

}  // namespace

std::string excess(const Amounts& amounts, const Project& project) {
  const Amounts& most = project.quota.most;
  const auto passes = [&](uint64_t Amounts::* part) {
    return most.*part != 0 && amounts.*part > most.*part;
  };
  const std::string start = cat("project ", quote(project.name), " may have ");
  if (passes(&Amounts::sandboxes)) {
    return cat(start, most.sandboxes, " sandboxes (max_sandboxes)");
  }
  if (passes(&Amounts::cpu_millis)) {
    return cat(start, static_cast<double>(most.cpu_millis) / 1000,
               " cores of cpu_cores_limit (max_cpu_cores)");
  }
  return passes(&Amounts::memory_mb)
             ? cat(start, most.memory_mb, " MiB of memory_limit_mb (max_memory_mb)")
             : "";
}

Amounts QuotaBook::total_of(std::string_view project) const {
  Amounts total;
  for (const auto& [node, statement] : latest_) {
    for (const Holding& holding : statement.held) {
      if (is_within(holding.project, project)) {
        total += holding.amounts;
      }
    }
  }
  return total;
}

QuotaBook::Allowance& QuotaBook::allowance_of(const Project& project, Deadline now) {
  const double burst = std::max(creates_per_s(project), 1.0);
  Allowance& allowance = allowances_.try_emplace(project.name, Allowance{burst, now}).first->second;
  const std::chrono::duration<double> passed = now - std::exchange(allowance.counted_at, now);
  allowance.creates = std::min(burst, allowance.creates + passed.count() * creates_per_s(project));
  return allowance;
}

std::string QuotaBook::refusal(const Holding& wish, const Projects& projects, Deadline now) {
  std::vector<Allowance*> spent;
  for (const Project* project : chain_of(wish.project, projects)) {
    if (const std::string passed = excess(total_of(project->name) += wish.amounts, *project);
        !passed.empty()) {
      return passed + "; delete some sandboxes, or have the quota raised";
    }
    if (project->quota.creates_per_1000_s != 0 &&
        spent.emplace_back(&allowance_of(*project, now))->creates < 1) {
      return cat("project ", quote(project->name), " may make ", creates_per_s(*project),
                 " sandboxes a second (max_creates_per_s); try again");
    }
  }
  for (Allowance* allowance : spent) {
    allowance->creates -= static_cast<double>(wish.amounts.sandboxes);  // It may go into debt.
  }
  return {};
}

Ruling QuotaBook::rule(const Statement& statement, const Projects& projects, Deadline now) {
  Statement& latest = latest_[statement.node];
  if (statement.sequence < latest.sequence) {
    return {ballot_, {statement.wishes.size(), "the request for quota came late; try again"}};
  }
  latest.sequence = statement.sequence;
  latest.held = statement.held;
  Ruling ruling{ballot_};
  for (const Holding& wish : statement.wishes) {
    if (ruling.refusals.emplace_back(refusal(wish, projects, now)).empty()) {
      const auto held = std::ranges::find(latest.held, wish.project, &Holding::project);
      (held != latest.held.end() ? *held : latest.held.emplace_back(wish.project)).amounts +=
          wish.amounts;
    }
  }
  return ruling;
}

void QuotaBook::forget_unless(const std::function<bool(const std::string&)>& counts) {
  std::erase_if(latest_, [&](const auto& entry) { return !counts(entry.first); });
}

}  // namespace dsec::auth
