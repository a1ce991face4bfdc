// What a person would have of a VM: its console, screen, keyboard and mouse.
#include <sys/socket.h>

#include <algorithm>

#include "backend/vm/console_text.h"
#include "backend/vm/vm.h"
#include "os/file.h"

namespace dsec::vm {
namespace {

constexpr uint64_t kKeptConsole = kMiB;
// A keyboard holds only a few keys that the guest has not taken.
constexpr Duration kKeyTime = 10ms;
constexpr Duration kButtonTime = 40ms;

uint64_t size_of(const Fd& file) {
  return static_cast<uint64_t>(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0));
}

uint32_t number_in(std::string_view png, size_t offset) {
  uint32_t number = 0;
  for (const char byte : png.substr(std::min(offset, png.size()), 4)) {
    number = number << 8 | static_cast<uint8_t>(byte);
  }
  return number;
}

// Some of the input may have reached the guest.
Result<> begun(Result<> result) {
  if (!result) {
    result.error().executed = Executed::unknown;
  }
  return result;
}

}  // namespace

void Vm::trim_console() const {
  const Fd log = open_at(folder(), file::kConsole, O_WRONLY).value_or(Fd());
  if (const uint64_t size = size_of(log); size > 2 * kKeptConsole) {
    fallocate(log.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              static_cast<off_t>(size - kKeptConsole));
  }
}

Result<ConsoleText> Vm::read_console(uint64_t offset) const {
  DSEC_TRY(log, open_at(folder(), file::kConsole, O_RDONLY));
  const uint64_t size = size_of(log);
  ConsoleText text{std::clamp(offset, size - std::min(size, kKeptConsole), size)};
  text.bytes.resize(size - text.offset);
  const ssize_t count =
      pread(log.get(), text.bytes.data(), text.bytes.size(), static_cast<off_t>(text.offset));
  DSEC_SYS(count, "read the console");
  text.bytes.resize(static_cast<size_t>(count));
  return text;
}

// At most PIPE_BUF bytes, which a FIFO takes whole or not at all.
Result<> Vm::write_console(std::string_view bytes) const {
  DSEC_CHECK(running());
  DSEC_TRY(input, open_at(folder(), file::kConsoleInput, O_RDWR | O_NONBLOCK));
  if (write(input.get(), bytes.data(), bytes.size()) < 0) {
    return fail(Code::quota_exceeded, "the guest has not read what its console was sent before");
  }
  return {};
}

std::string Vm::last_words() const {
  const std::string console = read_console(0).value_or(ConsoleText()).bytes;
  const std::string complaint = monitor_ ? monitor_->complaint() : "";
  const std::string_view line = telling_line(console);
  return cat(line.empty() ? "" : cat("; its console says ", quote(line)),
             complaint.empty() ? "" : "; its monitor says ", complaint);
}

Task<Result<std::string>> Vm::screenshot() {
  DSEC_CO_TRY(monitor, running());
  co_return co_await monitor->screenshot();
}

Task<Result<>> Vm::press(const std::vector<Chord>& chords) {
  DSEC_CO_TRY(monitor, running());
  for (const Chord& chord : chords) {
    for (const bool down : {true, false}) {
      DSEC_CO_CHECK(begun(co_await monitor->set_keys(chord, down)));
      co_await sleep_for(kKeyTime);
    }
  }
  co_return ok();
}

Task<Result<>> Vm::point(uint32_t x, uint32_t y, Button button, Gesture gesture) {
  DSEC_CO_TRY(monitor, running());
  DSEC_CO_TRY(png, co_await monitor->screenshot());
  const uint32_t width = number_in(png, 16);
  const uint32_t height = number_in(png, 20);
  if (x >= width || y >= height) {
    co_return fail(Code::invalid_request, '(', x, ", ", y, ") is off the screen, which is ", width,
                   " by ", height, " now");
  }
  DSEC_CO_CHECK(begun(co_await monitor->move_pointer((x + 0.5) / width, (y + 0.5) / height)));
  const int first = gesture == Gesture::release ? 1 : 0;
  const int end = gesture == Gesture::press ? 1 : gesture == Gesture::double_click ? 4 : 2;
  for (int change = first; button != Button::none && change < end; ++change) {
    co_await sleep_for(kButtonTime);
    DSEC_CO_CHECK(begun(co_await monitor->set_button(button, change % 2 == 0)));
  }
  co_return ok();
}

Task<Result<Fd>> Vm::open_vnc() {
  DSEC_CO_TRY(monitor, running());
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
    co_return fail_errno("make a socket pair");
  }
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  DSEC_CO_CHECK(co_await monitor->serve_vnc(theirs.get()));
  co_return std::move(ours);
}

}  // namespace dsec::vm
