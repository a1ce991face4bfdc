// A node's last word on the work that it is offered, and its report of its load.
#pragma once

#include "cluster/homes.h"
#include "cluster/owners.h"

namespace dsec {
class Durables;
class Node;
}  // namespace dsec

namespace dsec::cluster {

// On the answer to an offer.
constexpr std::string_view kLoadHeader = "Dsec-Load";
// The node does not have the key, and has done nothing. It says "full", or "stale" of the home.
constexpr std::string_view kRefusalHeader = "Dsec-Refusal";

// One machine has these too.
Profile profile_of(Node& node, const Settings& settings);
NodeLoad load_of(Node& node);

class Intake {
 public:
  Intake(Node& node, Durables& durables, Membership& membership, Peers& peers, Homes& homes,
         Owners& owners)
      : node_(node),
        durables_(durables),
        membership_(membership),
        peers_(peers),
        homes_(homes),
        owners_(owners) {}

  Task<Result<http::Reply>> consider(http::Message message, Errand offer,
                                     const Abandoned& abandoned);
  NodeLoad load() const;

 private:
  std::string obstacle(const Demand& demand) const;
  http::Reply refusal(std::string_view kind, const std::string& reason) const;

  Node& node_;
  Durables& durables_;
  Membership& membership_;
  Peers& peers_;
  Homes& homes_;
  Owners& owners_;
  RecentImages warm_;
};

}  // namespace dsec::cluster
