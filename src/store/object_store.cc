#include "store/object_store.h"

#include "base/crypto.h"
#include "store/address.h"
#include "store/keys.h"
#include "store/posix/posix_store.h"
#include "store/s3/s3_store.h"

namespace dsec {

Result<std::unique_ptr<ObjectStore>> ObjectStore::open(const StoreAddress& address,
                                                       const std::string& writer) {
  if (address.location.starts_with(store::kS3Scheme)) {
    return store::open_s3_store(address);
  }
  if (!address.location.starts_with('/')) {
    return fail(Code::invalid_request, "store ", quote(address.location),
                ": give an absolute path, or s3://BUCKET[/PREFIX]");
  }
  const bool fits_a_file_name = store::is_key_part(writer) && writer.size() <= 128;
  return store::open_posix_store(address.location, fits_a_file_name ? writer : sha256_hex(writer));
}

}  // namespace dsec
