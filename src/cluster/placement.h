// Takes new work to a node: through its key's home, past refusals, and in a fair queue if all are
// full.
#pragma once

#include "cluster/homes.h"
#include "cluster/owners.h"

namespace dsec::cluster {

class Placement {
 public:
  Placement(Membership& membership, Peers& peers, Homes& homes, Owners& owners, uint64_t max_queued,
            Duration report_patience);

  // Gives the answer of the node that has taken it.
  Task<Result<http::Reply>> place(const http::Message& message, const Order& order,
                                  const Abandoned& abandoned);
  // The same, from its home on.
  Task<Result<http::Reply>> place_as_home(const http::Message& message, const Order& order,
                                          const Abandoned& abandoned);

  Placer& placer() { return placer_; }
  size_t queued() const { return queued_; }

 private:
  // For the creates that the same nodes can take. The job that has had the fewest through goes
  // first.
  struct Queue {
    std::map<std::string, uint64_t> served;
    Gate gate{[this](const std::string& job) { return served[job]; }};
  };

  struct Search {
    const Order& order;
    const Abandoned& abandoned;
    Deadline deadline;
    std::vector<NodeId> tried;
    std::string last_refusal;
  };

  Task<Result<http::Reply>> try_nodes(const http::Message& message, Search& search);
  Result<std::optional<NodeId>> known_place(const Order& order);
  Task<Result<NodeId>> find_node(Search& search);
  Task<Result<NodeId>> queue_for_room(Search& search);
  std::optional<NodeId> choose(const Search& search);
  Task<> ask_for_reports(std::vector<NodeId> nodes, std::shared_ptr<Event> answered);
  Task<Result<http::Reply>> offer(NodeId id, const http::Message& message, const Errand& errand,
                                  const Abandoned& abandoned);

  Membership& membership_;
  Peers& peers_;
  Homes& homes_;
  Owners& owners_;
  uint64_t max_queued_;
  Placer placer_;
  std::map<std::string, std::shared_ptr<Queue>> queues_;
  size_t queued_ = 0;
  std::map<uint64_t, std::shared_ptr<Event>> keys_in_flight_;
};

}  // namespace dsec::cluster
