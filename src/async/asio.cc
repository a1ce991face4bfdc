// Asio's non-template code, compiled once.
#include <utility>  // Boost 1.81's awaitable.hpp forgets it.
// clang-format off
#include <boost/asio/impl/src.hpp>
// clang-format on
