// What the gateway has seen of one sandbox, until the server collects it.
#pragma once

#include <set>

#include "network/messages.h"
#include "network/rules.h"

namespace dsec::network {

class Notes {
 public:
  void denied(const Target& target, std::string_view why);
  // A connection found nobody there. Many of them, to different places, are a scan.
  void knocked(const Target& target);
  // A limit held back a connection or a packet.
  void exceeded();

  void troubled(std::string what);
  void was_broken() { report_.broken_until_ns = monotonic_ns(); }

  Report collect();

 private:
  void add(Offence offence, std::string detail);
  void roll_window();

  Report report_;
  Deadline window_ends_;
  std::set<std::string> knocked_;
  unsigned excesses_ = 0;
};

}  // namespace dsec::network
