// What each node holds of one top-level project and those below it, and whether more fits.
//
// A node always states all that it holds, so a message that is lost or repeated does no harm.
#pragma once

#include <functional>
#include <map>

#include "auth/model.h"
#include "base/units.h"

namespace dsec::auth {

// These three pass between nodes in wire form.
struct Holding {
  std::string project;
  Amounts amounts;
  DSEC_WIRE(project, amounts)
};

struct Statement {
  std::string top;
  std::string node;
  uint64_t sequence = 0;      // Of two from one node, the higher is the later.
  uint64_t least_ballot = 0;  // The node takes no ruling from a book that was opened before.
  std::vector<Holding> held;
  std::vector<Holding> wishes;  // Each is granted whole, or not at all.
  DSEC_WIRE(top, node, sequence, least_ballot, held, wishes)
};

struct Ruling {
  uint64_t ballot = 0;
  std::vector<std::string> refusals;  // One for each wish. Empty: it is granted.
  DSEC_WIRE(ballot, refusals)
};

using Projects = std::map<std::string, Project, std::less<>>;

// The quota that `amounts` would pass, in words. Empty if there is none.
std::string excess(const Amounts& amounts, const Project& project);

class QuotaBook {
 public:
  explicit QuotaBook(uint64_t ballot = 0) : ballot_(ballot) {}

  Ruling rule(const Statement& statement, const Projects& projects, Deadline now);
  void forget_unless(const std::function<bool(const std::string& node)>& counts);
  uint64_t ballot() const { return ballot_; }

 private:
  struct Allowance {
    double creates = 0;
    Deadline counted_at;
  };

  std::string refusal(const Holding& wish, const Projects& projects, Deadline now);
  Amounts total_of(std::string_view project) const;
  Allowance& allowance_of(const Project& project, Deadline now);

  uint64_t ballot_;
  std::map<std::string, Statement> latest_;  // By node.
  std::map<std::string, Allowance> allowances_;
};

}  // namespace dsec::auth
