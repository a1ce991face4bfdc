// Unpacks a gzip body as it arrives, in bounded memory.
#pragma once

#include "node/transfers.h"

namespace dsec::api::e2b {

PieceSource gunzipped(PieceSource packed);

}  // namespace dsec::api::e2b
