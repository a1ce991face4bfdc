// Decides who gets which of some devices, first come first served. It does nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace dsec {

struct Wish {
  bool exclusive = false;
  std::optional<size_t> device;  // None: any.
};

class Allocator {
 public:
  struct Grant {
    uint64_t ticket;
    size_t device;

    bool operator==(const Grant&) const = default;
  };

  Allocator(size_t devices, unsigned max_sharers) : devices_(devices), max_sharers_(max_sharers) {}

  // Joins the line, and gives a ticket.
  uint64_t ask(Wish wish);
  void withdraw(uint64_t ticket) { waiting_.erase(ticket); }
  void release(size_t device);

  // Nobody gets a device that one ahead of them waits for, so sharers never starve a call that
  // wants to be alone. Each grant is later released.
  std::vector<Grant> decide();

  // How many with this wish could hold a device at once.
  size_t capacity(const Wish& wish) const;

 private:
  struct Device {
    unsigned holders = 0;
    bool exclusive = false;
  };

  std::optional<size_t> choose(const Wish& wish, const std::vector<bool>& awaited) const;

  std::vector<Device> devices_;
  unsigned max_sharers_;
  std::map<uint64_t, Wish> waiting_;
  uint64_t last_ticket_ = 0;
};

}  // namespace dsec
