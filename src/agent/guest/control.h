// Answers the requests of guest.h on one stream, until it closes. It blocks.
#pragma once

#include "agent/guest/guest.h"

namespace dsec::agent {

void serve_control(const Guest& guest, Fd socket);

}  // namespace dsec::agent
