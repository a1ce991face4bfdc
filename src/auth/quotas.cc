#include "auth/quotas.h"

namespace dsec::auth {

Quotas::Quotas(Directory& directory, std::string node)
    : directory_(directory),
      node_(std::move(node)),
      keeper_([this](const Statement& statement) { return rule_here(statement); }) {}

Task<Result<Ruling>> Quotas::rule_here(const Statement& statement) {
  co_return own_books_[statement.top].rule(statement, directory_.projects(), Clock::now());
}

bool Quotas::has_quota_below(const std::string& top) {
  const Projects& projects = directory_.projects();
  for (auto next = projects.lower_bound(top);
       next != projects.end() && next->first.starts_with(top); ++next) {
    if (is_within(next->first, top) && next->second.quota != Quota()) {
      return true;
    }
  }
  return false;
}

Task<Result<>> Quotas::charge(const std::string& project, const Amounts& amounts) {
  bool is_bounded = false;
  for (std::string_view name = project; !name.empty(); name = parent_of(name)) {
    const auto found = directory_.projects().find(name);
    if (found == directory_.projects().end()) {
      co_return fail(Code::not_found, "project ", quote(name), " has been removed");
    }
    if (const std::string passed = excess(amounts, found->second); !passed.empty()) {
      co_return fail(Code::forbidden, passed,
                     amounts.sandboxes == 1
                         ? ", and this one sandbox asks for more; lower its limit"
                         : cat(", and these ", amounts.sandboxes, " ask for more at once"));
    }
    is_bounded = is_bounded || found->second.quota != Quota();
  }
  if (!is_bounded) {
    occupy(project, amounts);
    co_return ok();
  }
  const std::string top(top_of(project));
  Request request;
  request.wish = {project, amounts};
  trees_[top].waiting.push_back(&request);
  start_talking(top);
  co_await request.answered.wait();
  co_return request.result;
}

void Quotas::occupy(const std::string& project, const Amounts& amounts) {
  if (!project.empty()) {
    Tree& tree = trees_[std::string(top_of(project))];
    tree.held[project] += amounts;
    tree.has_news = true;
  }
}

void Quotas::release(const std::string& project, const Amounts& amounts) {
  if (project.empty()) {
    return;
  }
  const std::string top(top_of(project));
  Tree& tree = trees_[top];
  tree.held[project] -= amounts;
  if (tree.held[project].sandboxes == 0) {
    tree.held.erase(project);
  }
  tree.has_news = true;
  if (has_quota_below(top)) {
    start_talking(top);
  }
}

Task<> Quotas::until_known(const std::string& project) {
  const auto tree = trees_.find(std::string(top_of(project)));
  // The talk under way may have begun before the release.
  for (int round = 0; round < 2 && tree != trees_.end() && tree->second.talking; ++round) {
    const auto talking = tree->second.talking;
    co_await talking->wait(after(500ms));
  }
}

Statement Quotas::state(const std::string& top) {
  const Tree& tree = trees_[top];
  // From the clock, so that it goes on rising after a restart.
  sequence_ = std::max(sequence_ + 1, static_cast<uint64_t>(unix_millis()) * 1000);
  Statement statement{top, node_, sequence_, tree.least_ballot};
  for (const auto& [project, amounts] : tree.held) {
    statement.held.push_back({project, amounts});
  }
  return statement;
}

Statement Quotas::promise(const std::string& top, uint64_t ballot) {
  Tree& tree = trees_[top];
  tree.least_ballot = std::max(tree.least_ballot, ballot);
  Statement statement = state(top);
  statement.sequence = 0;  // The one that has made the keeper ask is still to be ruled on.
  return statement;
}

void Quotas::start_talking(const std::string& top) {
  if (Tree& tree = trees_[top]; !tree.talking) {
    tree.talking = std::make_shared<Event>();
    spawn(talk(top));
  }
}

// One statement at a time, with all the wishes that came meanwhile.
Task<> Quotas::talk(std::string top) {
  Tree& tree = trees_[top];
  for (bool more = true; more;) {
    const std::vector<Request*> requests = std::exchange(tree.waiting, {});
    tree.has_news = false;
    Statement statement = state(top);
    for (const Request* request : requests) {
      statement.wishes.push_back(request->wish);
    }
    auto ruling = co_await keeper_(statement);
    if (ruling &&
        (ruling->ballot < tree.least_ballot || ruling->refusals.size() != requests.size())) {
      ruling = fail(Code::node_unavailable,
                    "another node has just taken over the project's quota; try again");
    }
    for (size_t index = 0; index < requests.size(); ++index) {
      Request& request = *requests[index];
      if (!ruling) {
        request.result =
            fail(Code::node_unavailable, "the quota cannot be checked: ", ruling.error().message);
      } else if (const std::string& refusal = ruling->refusals[index]; !refusal.empty()) {
        request.result = fail(Code::quota_exceeded, refusal);
      } else {
        tree.held[request.wish.project] += request.wish.amounts;
      }
      request.answered.set();
    }
    more = !tree.waiting.empty() || (tree.has_news && ruling);
    tree.has_news = tree.has_news || !ruling;
    std::exchange(tree.talking, more ? std::make_shared<Event>() : nullptr)->set();
  }
}

Task<> Quotas::keep_house() {
  // A keeper may still count what this node held before it restarted.
  for (const auto& [name, project] : directory_.projects()) {
    trees_.try_emplace(std::string(top_of(name)));
  }
  while (true) {
    co_await sleep_for(1s);
    for (auto& [top, tree] : trees_) {
      if (tree.has_news && has_quota_below(top)) {
        start_talking(top);
      }
    }
  }
}

}  // namespace dsec::auth
