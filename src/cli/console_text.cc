#include "cli/console_text.h"

#include "cli/display.h"

namespace dsec::cli {

std::string ConsoleFilter::pass(std::string_view bytes) {
  std::string safe;
  std::string run;  // Not yet escaped.
  for (const char byte : bytes) {
    const State before = std::exchange(state_, State::text);
    if (before == State::escape && byte == '[') {
      state_ = State::sequence;
      continue;
    }
    if (before == State::sequence && byte >= ' ' && byte <= '~') {
      const bool is_last = byte >= '@';
      state_ = is_last ? State::text : State::sequence;
      continue;
    }
    if (before == State::escape) {
      run += '\x1b';
    }
    if (byte == '\x1b') {
      state_ = State::escape;
    } else if (byte == '\n' || byte == '\t') {
      safe += printable(std::exchange(run, {})) + byte;
    } else if (byte != '\r') {
      run += byte;
    }
  }
  return safe + printable(run);
}

}  // namespace dsec::cli
