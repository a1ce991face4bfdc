// dsec demo: hands over to examples/demo, which is installed beside the binary.
#pragma once

#include <span>

#include "cli/grammar.h"

namespace dsec::cli {

// It has no parameters and no action, since the demo reads its own flags.
std::vector<Command> demo_grammar(Arguments& to);

// Becomes the demo, and so returns only an error.
Result<> become_demo(std::span<const std::string> flags);

}  // namespace dsec::cli
