// Looks names up as the node does, by its /etc/hosts and resolv.conf, and remembers them briefly.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "async/event.h"
#include "network/address.h"

namespace dsec::network {

class Resolver {
 public:
  // IPv4 comes first. An empty list means that there is no such name.
  Task<Result<std::vector<Address>>> resolve(std::string name, Duration patience);

 private:
  struct Lookup {
    Result<std::vector<Address>> addresses;
    Deadline began = Clock::now();
    Deadline good_until = kNever;
    Event ended;
  };

  static Task<> look_up(std::string name, std::shared_ptr<Lookup> lookup);

  std::map<std::string, std::shared_ptr<Lookup>> lookups_;
};

}  // namespace dsec::network
