// A microVM's files, as its guest describes them. The guest is hostile.
#pragma once

#include "image/snapshot.h"

namespace dsec::vm {

// `control` is a control stream to the guest, whose files can hold `most_bytes`.
image::OpenRoot guest_roots(Fd control, uint64_t most_bytes);

}  // namespace dsec::vm
