// Chooses a node for new work, from a small sample. It has no clock and does no I/O.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <span>
#include <unordered_map>

#include "base/units.h"
#include "cluster/roster.h"
#include "cluster/settings.h"

namespace dsec::cluster {

// These two pass between nodes in wire form.
struct Demand {
  enum class Kind : uint8_t { sandbox, fncall, hosted };  // A node queues the last two itself.

  Kind kind = Kind::sandbox;
  bool needs_vm = false;
  bool needs_gpu = false;
  std::vector<std::string> labels;  // NAME=VALUE, sorted.
  uint64_t request_bytes = 0;
  std::vector<uint64_t> images;  // Hashes of the names of the image and its layers.
  DSEC_WIRE(kind, needs_vm, needs_gpu, labels, request_bytes, images)

  // The same for those that the same nodes can take.
  std::string sort() const;
};

struct NodeLoad {
  uint64_t sandboxes = 0;
  uint64_t requested_bytes = 0;
  uint64_t free_bytes = UINT64_MAX;
  uint64_t starting = 0;  // Creates and hosted rollouts that wait on the node.
  uint64_t queued = 0;    // Creates that wait there for any node.
  uint64_t fncalls = 0;
  uint64_t durable = 0;
  bool is_full = false;
  bool is_leased = true;  // As far as it knows itself.
  std::string warm;       // A Bloom filter of the images that it has had lately.
  DSEC_WIRE(sandboxes, requested_bytes, free_bytes, starting, queued, fncalls, durable, is_full,
            is_leased, warm)
};

// A node's own record, for NodeLoad::warm.
class RecentImages {
 public:
  // Gives whether it is new.
  bool note(uint64_t image);
  const std::string& filter() const { return filter_; }

 private:
  std::deque<uint64_t> images_;
  std::string filter_;
};

bool can_ever_take(const Profile& profile, const Demand& demand);
// From 0 to 1, as the docs define it.
double use_of(const Profile& profile, const NodeLoad& load);

constexpr double kOverflowAbove = 0.8;
constexpr Duration kShunRefuser = 100ms;

class Placer {
 public:
  explicit Placer(uint64_t seed, Duration report_patience = from_seconds(Settings().report_wait_s))
      : random_(seed), report_patience_(report_patience) {}

  // How long a choice waits for the reports that it has asked for.
  Duration report_patience() const { return report_patience_; }

  void set_roster(RosterPtr roster);
  void report(NodeId id, NodeLoad load, Deadline now);
  // It has refused, or does not answer.
  void shun(NodeId id, Deadline until) { nodes_[id].shunned_until = until; }
  // Around each placement. Its answer's report has it in.
  void began(NodeId id, const Demand& demand, Deadline now);
  void ended(NodeId id, const Demand& demand);

  // Nothing if none is thought to have room.
  std::optional<NodeId> choose(const Demand& demand, Deadline now,
                               std::span<const NodeId> tried = {}, bool needs_lease = false);

  // Those that choices have wanted a newer report of, since the last call.
  std::vector<NodeId> take_stale() { return std::exchange(stale_, {}); }

 private:
  struct Known {
    const Member* member = nullptr;
    NodeLoad load;
    Deadline reported_at = Deadline::min();
    Deadline asked_at = Deadline::min();
    Deadline unanswered_since = Deadline::min();  // The first request after its last report.
    Deadline shunned_until = Deadline::min();
    uint64_t in_flight = 0;
    uint64_t in_flight_bytes = 0;
    double recent = 0;  // Placements, as of the last. They fade.
    Deadline placed_at;

    double recent_at(Deadline now) const;
  };
  using Pool = std::vector<Known*>;
  struct Pools {
    Pool regular;
    Pool overflow;
  };
  struct Choice;

  const Pools& pools_for(const Demand& demand);
  void sample(const Pool& pool, Choice& choice);
  void weigh(Known& node, bool is_favourite, Choice& choice);

  std::mt19937_64 random_;
  Duration report_patience_;
  RosterPtr roster_;
  std::unordered_map<NodeId, Known> nodes_;
  std::map<std::string, Pools> pools_;
  std::vector<NodeId> stale_;
};

}  // namespace dsec::cluster
