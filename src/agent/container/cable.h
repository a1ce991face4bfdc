// Carries Ethernet frames between a VM's monitor and whoever is plugged in.
//
// The monitor has a socket of datagrams, a frame in each. A peer has a stream, in which each frame
// follows its length, as 4 bytes, big-endian. QEMU can serve such a stream itself, but it keeps its
// place in a half-sent frame when the peer goes or the VM stops, and then stalls or garbles the
// rest.
#pragma once

#include <memory>

#include "os/fd.h"

namespace dsec::agent {

class Cable {
 public:
  // QEMU takes no more. A peer that sends more is cut off.
  static constexpr size_t kLargestFrame = 65536 + 4096;

  // Neither blocks.
  Cable(Fd listener, Fd monitor);

  // Waits until something can be moved, and moves it. A new peer takes the last one's place, and
  // with none the guest's frames are dropped. False once `stop` is readable.
  bool turn(int stop);

 private:
  // Its pages cost nothing until a frame comes.
  struct Buffer {
    static constexpr size_t kSize = 4 * (4 + kLargestFrame);

    std::unique_ptr<char[]> bytes = std::make_unique_for_overwrite<char[]>(kSize);
    size_t begin = 0;
    size_t end = 0;
  };

  void plug(Fd peer);
  void take_from_guest();
  void give_to_peer();
  void take_from_peer();
  void give_to_guest();

  Fd listener_;
  Fd monitor_;
  Fd peer_;
  Buffer outbound_;
  Buffer inbound_;
  bool guest_is_full_ = false;
};

}  // namespace dsec::agent
