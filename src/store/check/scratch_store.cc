#include "store/check/scratch_store.h"

#include "base/crypto.h"
#include "os/file.h"
#include "os/tree.h"
#include "store/address.h"
#include "store/check/trial_tools.h"
#include "store/keys.h"

namespace dsec::store {

Result<ScratchStore> ScratchStore::open(StoreAddress first, StoreAddress second) {
  const std::string name = cat("/check-", random_hex(8));
  first.location += name;
  second.location += name;
  DSEC_TRY(writer, ObjectStore::open(first, "writer"));
  DSEC_TRY(observer, ObjectStore::open(second, "observer"));
  ScratchStore scratch;
  scratch.location_ = first.location;
  scratch.writer_ = std::move(writer);
  scratch.observer_ = std::move(observer);
  return scratch;
}

Views ScratchStore::views() const {
  return {*writer_, *observer_, location_.starts_with(kS3Scheme)};
}

Result<> ScratchStore::remove() {
  if (location_.starts_with(kS3Scheme)) {
    DSEC_TRY(keys, writer_->list(""));
    return in_parallel(8, keys.size(), [&](size_t index) { return writer_->remove(keys[index]); });
  }
  const auto [parent, name] = split_key(location_);
  DSEC_TRY(folder, open_directory(AT_FDCWD, parent));
  return remove_tree(folder.get(), name);
}

}  // namespace dsec::store
