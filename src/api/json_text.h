// JSON that is passed on as the text it came as, since parsing would round its numbers.
#pragma once

#include <string>

namespace dsec::api {

constexpr size_t kDeepestJsonText = 200;

bool is_json(std::string_view text);
bool is_json_object(std::string_view text);

// The text on one line if it is JSON, and otherwise a JSON string of it.
std::string embedded(std::string_view text);

}  // namespace dsec::api
