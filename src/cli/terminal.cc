#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <initializer_list>

namespace dsec::cli {

TerminalSize terminal_size() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (ioctl(stream, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) {
      return {size.ws_row, size.ws_col};
    }
  }
  return {};
}

RawMode::RawMode() {
  termios settings{};
  if (tcgetattr(STDIN_FILENO, &settings) == 0) {
    saved_ = settings;
    cfmakeraw(&settings);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &settings);
  }
}

RawMode::~RawMode() {
  if (saved_) {
    tcsetattr(STDIN_FILENO, TCSADRAIN, &*saved_);
  }
}

}  // namespace dsec::cli
