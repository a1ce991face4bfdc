// What all connections share.
#pragma once

#include "network/gateway/recorder.h"
#include "network/gateway/terminus.h"

namespace dsec::network {

struct Services {
  Services(int folder, Terminus& terminus)
      : terminus(terminus), recorder(folder, dialer, authority) {}

  Terminus& terminus;
  Dialer dialer;
  Authority authority;
  Recorder recorder;
};

}  // namespace dsec::network
