// The words for the enums of VMs, each in its enum's order.
#pragma once

#include <algorithm>

#include "base/text.h"

namespace dsec::api::v1 {

constexpr std::string_view kBackends = "container microvm fullvm";
constexpr std::string_view kIsolations = "process kernel machine";
constexpr std::string_view kFirmwares = "auto bios uefi";
constexpr std::string_view kButtons = "none left middle right wheel_up wheel_down";
constexpr std::string_view kGestures = "click double_click press release";

template <class Enum>
Enum value_named(std::string_view words, std::string_view word) {
  const auto all = split(words, ' ');
  return static_cast<Enum>(std::ranges::find(all, word) - all.begin());
}

template <class Enum>
std::string_view word_for(std::string_view words, Enum value) {
  const auto all = split(words, ' ');
  return static_cast<size_t>(value) < all.size() ? all[static_cast<size_t>(value)] : "";
}

}  // namespace dsec::api::v1
