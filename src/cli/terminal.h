// The user's terminal: its size, and raw mode.
#pragma once

#include <termios.h>

#include <optional>

namespace dsec::cli {

struct TerminalSize {
  unsigned short rows = 24;
  unsigned short cols = 80;
};

// Of the first standard stream that is a terminal.
TerminalSize terminal_size();

// While it lives, keys such as Ctrl-C are plain input. It does nothing if input is no terminal.
class RawMode {
 public:
  RawMode();
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;
  ~RawMode();

 private:
  std::optional<termios> saved_;
};

}  // namespace dsec::cli
