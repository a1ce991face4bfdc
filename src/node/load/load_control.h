// The parts that keep a crowded node sound.
#pragma once

#include "node/load/census.h"
#include "node/load/governor.h"
#include "node/load/holds.h"
#include "node/load/idlers.h"

namespace dsec {

struct LoadControl {
  LoadControl(Backend& backend, Pauses& pauses, const LoadPolicy& policy)
      : backend(backend),
        meters(policy),
        holds(backend, meters),
        idlers(backend, pauses, meters),
        governor(backend, pauses.sandboxes(), meters),
        census(pauses.sandboxes()) {}

  Backend& backend;
  Meters meters;
  Holds holds;
  Idlers idlers;
  Governor governor;
  Census census;
};

}  // namespace dsec
