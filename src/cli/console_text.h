// Makes a guest's console safe for the user's terminal.
#pragma once

#include <string>

namespace dsec::cli {

class ConsoleFilter {
 public:
  // Keeps lines and tabs, leaves out carriage returns and ESC [ sequences, and escapes other
  // control characters. A sequence may go on in the next piece.
  std::string pass(std::string_view bytes);

 private:
  enum class State { text, escape, sequence };
  State state_ = State::text;
};

}  // namespace dsec::cli
