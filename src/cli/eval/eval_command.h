// dsec eval.
#pragma once

#include "cli/grammar.h"

namespace dsec::cli {

Command eval_command(Arguments& to);

}  // namespace dsec::cli
