// Who has which address and name in each private network.
#pragma once

#include <map>

#include "base/result.h"
#include "network/layout.h"

namespace dsec {

class PrivateNetworks {
 public:
  struct Place {
    std::string network;
    std::string name;
    network::Ip address = 0;
  };

  // With an address of zero, a free one is chosen.
  Result<Place> join(const std::string& id, Place place);
  void leave(const std::string& id);
  const Place* place_of(const std::string& id) const;

 private:
  std::map<std::string, Place> places_;
  std::map<std::string, std::map<network::Ip, std::string>> members_;
};

}  // namespace dsec
