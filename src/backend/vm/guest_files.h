// A microVM's files, as its guest describes them. The guest is hostile.
#pragma once

#include "image/snapshot.h"

namespace dsec::vm {

// `control` is a control stream to the guest.
image::OpenRoot guest_roots(Fd control);

}  // namespace dsec::vm
