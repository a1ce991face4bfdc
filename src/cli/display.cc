#include "cli/display.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <set>

#include "cli/terminal.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

// There is nowhere to report a failure to.
void write_to_stderr(std::string_view text) { static_cast<void>(write_all(STDERR_FILENO, text)); }

std::atomic<bool>& is_bar_shown() {
  static std::atomic<bool> shown = false;
  return shown;
}

void write_over_bar(std::string_view lines) {
  write_to_stderr(cat(is_bar_shown().exchange(false) ? kClearLine : "", lines));
}

// A line that wraps cannot be redrawn.
void redraw_bar(std::string_view line) {
  is_bar_shown() = true;
  write_to_stderr(cat(kClearLine, to_utf8(line.substr(0, terminal_size().cols - 1U))));
}

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) != 0x80; }

size_t width_of(std::string_view text) {
  return static_cast<size_t>(std::ranges::count_if(text, starts_character));
}

std::string draw_bar(uint64_t done, uint64_t total) {
  constexpr size_t kWidth = 24;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '.');
  return cat('[', bar, "] ");
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = to_utf8(text);
  std::string safe;
  for (size_t index = 0; index < valid.size(); ++index) {
    const auto byte = static_cast<uint8_t>(valid[index]);
    if (byte < 0x20 || byte == 0x7f) {
      safe += cat("\\x", to_hex(valid.substr(index, 1)));
    } else if (byte == 0xc2 && static_cast<uint8_t>(valid[index + 1]) < 0xa0) {
      // U+0080 to U+009F are controls too: U+009B starts a sequence, as ESC [ does.
      safe += cat("\\x", to_hex(valid.substr(++index, 1)));
    } else {
      safe += valid[index];
    }
  }
  return safe;
}

void show_line(std::string_view text) { write_over_bar(printable(text) + '\n'); }

void notify(std::string_view message) {
  std::string text;
  for (const std::string_view line : split(trim(message), '\n')) {
    text += cat(text.empty() ? "dsec: " : "      ", printable(line), '\n');
  }
  write_over_bar(text);
}

Result<> print(std::string_view text) { return write_all(STDOUT_FILENO, text); }

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(printable(row[column])));
    }
  }
  std::string table;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line += cell;
      line.append(widths[column] - width_of(cell) + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    table += line + '\n';
  }
  return table;
}

void drop_uniform_column(std::vector<Row>& rows, std::string_view heading) {
  const auto column = std::ranges::find(rows.front(), heading) - rows.front().begin();
  std::set<std::string> texts;
  for (size_t index = 1; index < rows.size(); ++index) {
    texts.insert(rows[index][static_cast<size_t>(column)]);
  }
  texts.erase("");
  if (texts.size() < 2) {
    for (Row& row : rows) {
      row.erase(row.begin() + column);
    }
  }
}

std::string format_size(uint64_t bytes) {
  if (bytes < kKiB) {
    return cat(bytes, " B");
  }
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; size >= kKiB && unit + 1 < std::size(kUnits); ++unit) {
    size /= kKiB;
  }
  char text[32];
  std::snprintf(text, sizeof text, "%.1f %s", size, kUnits[unit]);
  return text;
}

std::string format_count(uint64_t count, std::string_view one, std::string_view many) {
  return cat(count, ' ', count == 1 ? one : many);
}

std::string format_time(std::string_view time) {
  std::string text(time.substr(0, std::string_view("2026-01-02T03:04:05").size()));
  std::ranges::replace(text, 'T', ' ');
  return text;
}

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (on_terminal_) {
    write_over_bar("");
  }
}

void Progress::show(std::string_view stage, uint64_t done, uint64_t total) {
  if (stage == stage_ && Clock::now() < shown_at_ + (on_terminal_ ? 100ms : 5000ms)) {
    return;
  }
  stage_ = stage;
  shown_at_ = Clock::now();

  std::string line = printable(stage);
  if (total > 0) {
    line += cat(": ", format_size(done), " of ", format_size(total));
  } else if (done > 0) {
    line += cat(": ", format_size(done));
  }
  if (!on_terminal_) {
    write_to_stderr(line + '\n');
    return;
  }
  if (total > 0) {
    line.insert(0, draw_bar(done, total));
  }
  redraw_bar(line);
}

void Progress::show_share(std::string_view text, uint64_t done, uint64_t total) const {
  if (on_terminal_) {
    redraw_bar(draw_bar(done, total) + printable(text));
  }
}

}  // namespace dsec::cli
