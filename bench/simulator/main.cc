// dsec-simulator START_US HOP_US LIFECYCLES DIRECTORY: the figures of bench/simulation.py, as JSON.

#include <boost/json.hpp>
#include <iostream>

#include "day.h"
#include "fleet.h"

namespace dsec::simulator {
namespace {

namespace json = boost::json;

constexpr size_t kLive = 380'000;
constexpr size_t kBurst = 32'000;
constexpr size_t kRolloutsPerImage = 16;

double seconds_in(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// Every other burst is of one image. The dead nodes fall silent just before the third.
json::array run_bursts(const FleetPlan& plan, size_t dead) {
  Fleet fleet(plan);
  while (fleet.live() < kLive) {
    fleet.burst(kBurst, kBurst / kRolloutsPerImage);
  }
  json::array bursts;
  for (size_t number = 0; number < 6; ++number) {
    fleet.thin_to(kLive, 30s);
    if (number == 2 && dead > 0) {
      fleet.kill(dead);
    }
    const BurstOutcome outcome =
        fleet.burst(kBurst, number % 2 == 0 ? kBurst / kRolloutsPerImage : 1);
    bursts.push_back(
        {{"rate", static_cast<double>(outcome.prompt) / seconds_in(outcome.prompt_took)},
         {"late", kBurst - outcome.prompt},
         {"last_s", seconds_in(outcome.all_took)},
         {"refusals", outcome.refusals},
         {"warm_share", static_cast<double>(outcome.warm) / kBurst},
         {"fullest", outcome.fullest}});
  }
  return bursts;
}

// Real time, for all that a home does in one placement, with the reports that it asks for.
double placement_ns(size_t nodes) {
  constexpr size_t kPlacements = 300'000;
  cluster::Placer placer(1);
  placer.set_roster(roster_of(nodes, 3200));
  cluster::RecentImages images;
  images.note(1);
  cluster::NodeLoad load{.warm = images.filter()};
  const Deadline began = Clock::now();
  for (size_t count = 0; count < kPlacements; ++count) {
    const Deadline now = began + 8ms * count;
    const cluster::Demand demand{.images = {cluster::mixed(count / kRolloutsPerImage)}};
    const cluster::NodeId id = placer.choose(demand, now).value_or(0);
    load.sandboxes = 2300 + cluster::mixed(count) % 100;
    for (const cluster::NodeId stale : placer.take_stale()) {
      placer.report(stale, load, now);
    }
    placer.began(id, demand, now);
    placer.ended(id, demand);
    placer.report(id, load, now);
  }
  return seconds_in(Clock::now() - began) * 1e9 / kPlacements;
}

Result<json::object> simulate(const std::vector<std::string>& arguments) {
  const auto number = [&](size_t index) {
    return arguments.size() == 4 ? parse_number<uint64_t>(arguments[index]).value_or(0) : 0;
  };
  if (number(0) == 0 || number(2) < 24) {
    return fail(Code::invalid_request,
                "usage: dsec-simulator START_US HOP_US LIFECYCLES EMPTY_DIRECTORY");
  }
  const FleetPlan fresh{.start = 1us * number(0), .hop = 1us * number(1)};
  FleetPlan stale = fresh;
  stale.report_age = 10s;
  json::object figures{{"fresh", run_bursts(fresh, 0)},
                       {"stale", run_bursts(stale, 0)},
                       {"failing", run_bursts(stale, stale.nodes / 20)}};
  json::array small;
  json::array large;
  for (int turn = 0; turn < 5; ++turn) {
    small.push_back(placement_ns(160));
    large.push_back(placement_ns(1600));
  }
  figures["placement_ns"] = {{"160", small}, {"1600", large}};
  DSEC_TRY(hours, run_day(fresh.nodes, number(2), 4h, arguments[3]));
  json::array& day = figures["day"].emplace_array();
  for (const Stored& hour : hours) {
    day.push_back(
        {{"keys", hour.keys}, {"rows", hour.rows}, {"steps", hour.steps}, {"bytes", hour.bytes}});
  }
  return figures;
}

}  // namespace
}  // namespace dsec::simulator

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  const auto figures = dsec::simulator::simulate({arguments + 1, arguments + count});
  if (!figures) {
    std::cerr << figures.error().message << '\n';
    return 1;
  }
  std::cout << *figures << '\n';
}
