// Sends what is new of a durable sandbox to the store, as its next segment.
#pragma once

#include "async/exclusion.h"
#include "node/durable/archive.h"
#include "node/durable/parts.h"

namespace dsec {

struct Shipping {
  // What the store has. Nothing until it has been asked.
  struct Cursor {
    uint64_t next_number = 0;
    uint64_t log_bytes = 0;
    Estate estate;
  };

  std::optional<Cursor> cursor;
  Deadline shipped_at;
  Exclusion sending;
  // A later point than the store's, and the stack that has its layers.
  std::optional<RestorePoint> point;
  StackPtr point_stack;

  // Kept by Durables.
  unsigned steps = 0;     // Under way.
  uint64_t overlaps = 0;  // How often one began beside another.
  Duration worked{};      // By commands, since the last point.
  Exclusion capturing;
  bool needs_point = false;
  bool is_leaving = false;
};

std::vector<ShippedLayer> shipped_layers(const Stack& stack);

class Shipper {
 public:
  explicit Shipper(DurableParts parts) : parts_(parts) {}

  // Returns once the store has all that the log had at the call. If another has written the next
  // segment, the sandbox is lost. With `anyway`, a segment goes even if nothing is new.
  Task<Result<>> ship(SandboxPtr sandbox, Duration patience, bool anyway = false);

  Workers& workers() { return workers_; }

 private:
  struct Cargo {
    Segment segment;
    Extent log;
    std::string baseline;          // If the store lacks it.
    std::vector<StackPtr> stacks;  // They have the layers.
  };

  // False if the cursor was behind the store.
  Task<Result<bool>> attempt(SandboxPtr sandbox, bool anyway);
  Task<Result<>> find_cursor(SandboxPtr sandbox);
  Task<Result<Cargo>> gather(SandboxPtr sandbox);
  Result<> read_rows(const Sandbox& sandbox, Cargo& cargo);
  Result<bool> send(const Archive& archive, const Shipping::Cursor& cursor, Cargo& cargo);
  Result<> send_log(const Archive& archive, Cargo& cargo);

  DurableParts parts_;
  Workers workers_{"dsec-ship", 32};
};

}  // namespace dsec
