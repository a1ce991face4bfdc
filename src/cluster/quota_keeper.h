// Keeps the quota books of the top-level projects whose home this is, and finds the others'
// keepers.
//
// As with keys, a new keeper first asks every node what it holds, and a node that has answered
// takes no ruling from an earlier one.
#pragma once

#include "async/exclusion.h"
#include "auth/quotas.h"
#include "cluster/peers.h"

namespace dsec::cluster {

class QuotaKeeper {
 public:
  QuotaKeeper(Membership& membership, Peers& peers, auth::Directory& directory)
      : membership_(membership), peers_(peers), directory_(directory) {}

  Task<Result<auth::Ruling>> send(const auth::Statement& statement);
  Task<Result<auth::Ruling>> rule(const auth::Statement& statement);

 private:
  struct Shelf {
    std::optional<auth::QuotaBook> book;
    Exclusion opening;
  };

  Task<Result<>> open(const std::string& top, Shelf& shelf);

  Membership& membership_;
  Peers& peers_;
  auth::Directory& directory_;
  std::map<std::string, Shelf> shelves_;
};

}  // namespace dsec::cluster
