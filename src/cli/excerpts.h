// Parts of a sandbox's output, and where two outputs differ, safe to print.
#pragma once

#include <string>

namespace dsec::cli {

enum class Length { cut, full };

// On one line. If it is cut, it ends with "...".
std::string format_phrase(std::string_view bytes, Length length);

// Each line indented, after `label`. If it is cut, the first and last lines stay.
std::string format_block(std::string_view label, std::string_view bytes, Length length);

// The first lines that differ, indented, after "-" and "+". Empty if the two are equal.
std::string format_diff(std::string_view before, std::string_view after);

}  // namespace dsec::cli
