#include "cluster/quota_keeper.h"

#include "async/lanes.h"
#include "node/key_index.h"

namespace dsec::cluster {
namespace {

size_t bucket_for(const std::string& top) { return bucket_of(key_hash("quota", top)); }

}  // namespace

Task<Result<auth::Ruling>> QuotaKeeper::send(const auth::Statement& statement) {
  const NodeId keeper =
      membership_.roster()->home_of(bucket_for(statement.top)).value_or(membership_.self());
  co_return co_await peers_.ask<auth::Ruling>(keeper, "quota", wire::encode_fields(statement), 30s);
}

Task<Result<>> QuotaKeeper::open(const std::string& top, Shelf& shelf) {
  const Exclusion::Turn turn(shelf.opening);
  const RosterPtr roster = membership_.roster();
  const auto ballot = static_cast<uint64_t>(roster->view());
  const std::string request =
      wire::encode_fields(auth::Statement{.top = top, .least_ballot = ballot});
  const std::vector<NodeId> nodes = roster->standing();
  auth::QuotaBook book(ballot);
  Result<> outcome;
  const std::function<Task<>(size_t)> ask = [&](size_t index) -> Task<> {
    const auto held = co_await peers_.ask<auth::Statement>(nodes[index], "holdings", request, 10s);
    if (held) {
      book.rule(*held, directory_.projects(), Clock::now());
    } else {
      outcome = Failure(held.error());
    }
  };
  co_await in_lanes(nodes.size(), 32, ask);
  if (outcome) {
    shelf.book = std::move(book);
  }
  co_return outcome;
}

Task<Result<auth::Ruling>> QuotaKeeper::rule(const auth::Statement& statement) {
  DSEC_CO_CHECK(membership_.check_in_touch());
  const size_t bucket = bucket_for(statement.top);
  const auto is_fit = [&] {
    const Roster& roster = *membership_.roster();
    return roster.home_of(bucket) == membership_.self() &&
           !roster.is_lost(node_id_of(statement.node)) &&
           static_cast<uint64_t>(roster.view()) >= statement.least_ballot;
  };
  if (!is_fit()) {
    co_await membership_.catch_up();
  }
  Shelf& shelf = shelves_[statement.top];
  for (co_await shelf.opening.until_free(); is_fit(); co_await shelf.opening.until_free()) {
    const Roster& roster = *membership_.roster();
    if (shelf.book && shelf.book->ballot() >= statement.least_ballot &&
        roster.has_been_home(membership_.self(), bucket,
                             static_cast<int64_t>(shelf.book->ballot()))) {
      shelf.book->forget_unless(
          [&](const std::string& node) { return !roster.is_lost(node_id_of(node)); });
      co_return shelf.book->rule(statement, directory_.projects(), Clock::now());
    }
    DSEC_CO_CHECK(co_await open(statement.top, shelf));
  }
  co_return fail(Code::node_unavailable, "the nodes disagree on who is in the cluster; try again");
}

}  // namespace dsec::cluster
