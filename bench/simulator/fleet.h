// A cluster on virtual time. The roster, each node's placer and the test for room are the
// product's; the network and the start of a sandbox are delays.
#pragma once

#include <deque>
#include <functional>
#include <queue>

#include "cluster/placer.h"
#include "node/admission.h"

namespace dsec::simulator {

struct FleetPlan {
  size_t nodes = 160;
  uint64_t max_sandboxes = 3200;
  Duration start{};       // Of a node's whole time, for each sandbox.
  Duration hop{};         // One way.
  Duration report_age{};  // A node tells its load as it was so long ago.
};

struct BurstOutcome {
  size_t prompt = 0;  // Creates that met no dead node.
  Duration prompt_took{};
  Duration all_took{};
  size_t refusals = 0;
  size_t warm = 0;
  double fullest = 0;  // Over the mean.
};

cluster::RosterPtr roster_of(size_t nodes, uint64_t max_sandboxes);

class Fleet {
 public:
  explicit Fleet(FleetPlan plan);

  // Each create has a key. It returns when all have been answered.
  BurstOutcome burst(size_t creates, size_t images);
  // Ends sandboxes at random, one by one over `during`.
  void thin_to(size_t live, Duration during);
  // They fall silent, and are declared lost after the product's default time.
  void kill(size_t nodes);
  size_t live() const { return places_.size(); }

 private:
  struct Node {
    cluster::Placer placer;
    uint64_t sandboxes = 0;
    Deadline busy_until;
    std::deque<std::pair<Deadline, cluster::NodeLoad>> past;
    cluster::RecentImages images;
    bool is_dead = false;
  };
  struct Create {
    uint64_t hash = 0;
    cluster::Demand demand;
    bool met_dead = false;
  };
  struct Event {
    Deadline at;
    uint64_t order = 0;
    std::function<void()> act;
    bool operator<(const Event& other) const {
      return std::pair(at, order) > std::pair(other.at, other.order);
    }
  };

  void at(Deadline when, std::function<void()> act) {
    events_.push({when, ++scheduled_, std::move(act)});
  }
  void run();
  void set_roster(cluster::RosterPtr roster);
  void route(Create create);
  void place(cluster::NodeId home, const Create& create, bool has_waited);
  void probe(cluster::NodeId home, cluster::NodeId id);
  void offer(cluster::NodeId home, cluster::NodeId id, const Create& create);
  static Load load_of(const Node& node);
  cluster::NodeLoad report_of(Node& node);

  FleetPlan plan_;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): runs are to be repeatable.
  Deadline now_ = Deadline() + 24h;
  Deadline loss_known_at_;
  Deadline burst_began_;
  uint64_t scheduled_ = 0;
  std::priority_queue<Event> events_;
  cluster::RosterPtr roster_;
  std::deque<Node> nodes_;               // By id.
  std::vector<cluster::NodeId> places_;  // Of each live sandbox.
  BurstOutcome outcome_;
};

}  // namespace dsec::simulator
