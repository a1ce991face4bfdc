// A store of its own under a user's folder or prefix, which a check can fill and then remove.
#pragma once

#include "store/check/behaviours.h"

namespace dsec::store {

class ScratchStore {
 public:
  // Touches nothing. Both addresses are complete, and lead to the same store.
  static Result<ScratchStore> open(StoreAddress first, StoreAddress second);

  Views views() const;
  const std::string& location() const { return location_; }
  Result<> remove();

 private:
  std::string location_;
  std::unique_ptr<ObjectStore> writer_;
  std::unique_ptr<ObjectStore> observer_;
};

}  // namespace dsec::store
