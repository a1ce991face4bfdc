// What dsec relies on a store to do, each with a trial that shows whether it does.
#pragma once

#include "store/object_store.h"

namespace dsec::store {

// One empty store, as two nodes see it.
struct Views {
  ObjectStore& writer;
  ObjectStore& observer;
  bool has_pages = false;  // Whether long listings come a thousand keys at a time.
};

struct Behaviour {
  std::string_view name;
  std::string_view promise;
  std::string_view breaks;  // What goes wrong without it.
  Result<> (*trial)(const Views& views);
};

// If the first fails, the rest cannot be tried.
std::span<const Behaviour> required_behaviours();

}  // namespace dsec::store
