// What a command's own text gives away.
#pragma once

#include <string_view>

namespace dsec::audit {

// The interpreter or test runner that it plainly defines a shell function for. Empty if none.
std::string_view shadowing_function(std::string_view command);

}  // namespace dsec::audit
