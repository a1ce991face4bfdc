#include "cli/excerpts.h"

#include <algorithm>
#include <vector>

#include "cli/display.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kIndent = "    ";
constexpr size_t kWidth = 160;
constexpr size_t kLinesAtEachEnd = 4;
constexpr size_t kContextLines = 2;
constexpr size_t kMostChanges = 4;
constexpr size_t kLinesOfEachSide = 6;
// How far a diff looks for the line at which the two agree again.
constexpr size_t kLookahead = 200;

// With its newline.
std::string_view take_line(std::string_view& text) {
  const size_t newline = text.find('\n');
  const std::string_view line = newline == text.npos ? text : text.substr(0, newline + 1);
  text.remove_prefix(line.size());
  return line;
}

size_t count_lines(std::string_view text) {
  const bool is_open = !text.empty() && !text.ends_with('\n');
  return static_cast<size_t>(std::ranges::count(text, '\n')) + (is_open ? 1 : 0);
}

// The nearest place up to `offset` that splits no character.
size_t boundary(std::string_view text, size_t offset) {
  if (offset >= text.size()) {
    return text.size();
  }
  const size_t least = offset - std::min<size_t>(offset, 3);
  while (offset > least && (static_cast<uint8_t>(text[offset]) & 0xc0) == 0x80) {
    --offset;
  }
  return offset;
}

// Tabs are harmless. Bytes that are not text are spelt out, or all of them would look alike.
std::string escaped(std::string_view bytes) {
  const bool is_text = is_utf8(bytes);
  std::string safe;
  size_t start = 0;
  for (size_t index = 0; index < bytes.size(); ++index) {
    const bool is_tab = bytes[index] == '\t';
    if (is_tab || (!is_text && static_cast<uint8_t>(bytes[index]) >= 0x80)) {
      safe += printable(bytes.substr(start, index - start));
      safe += is_tab ? "\t" : "\\x" + to_hex(bytes.substr(index, 1));
      start = index + 1;
    }
  }
  return safe + printable(bytes.substr(start));
}

std::string window(std::string_view bytes, size_t from) {
  const size_t start = boundary(bytes, from);
  const size_t end = boundary(bytes, start + kWidth);
  return cat(start > 0 ? "..." : "", escaped(bytes.substr(start, end - start)),
             end < bytes.size() ? "..." : "");
}

std::string_view without_newline(std::string_view line) {
  return line.substr(0, line.size() - (line.ends_with('\n') ? 1 : 0));
}

std::vector<std::string_view> first_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty() && lines.size() < kLookahead) {
    lines.push_back(take_line(text));
  }
  return lines;
}

struct Change {
  size_t removed, added;
};

// The fewest lines to take off the two fronts, so that they start alike.
Change first_change(std::string_view before, std::string_view after) {
  const auto old_lines = first_lines(before);
  const auto new_lines = first_lines(after);
  for (size_t total = 1; total < old_lines.size() + new_lines.size(); ++total) {
    for (size_t removed = 0; removed <= total && removed < old_lines.size(); ++removed) {
      const size_t added = total - removed;
      if (added < new_lines.size() && old_lines[removed] == new_lines[added]) {
        return {removed, added};
      }
    }
  }
  return {count_lines(before), count_lines(after)};
}

// Takes `count` lines off `text`, and shows the first of them from the column `from`.
std::string take_changed(char mark, std::string_view& text, size_t count, size_t from) {
  std::string shown;
  for (size_t number = 0; number < count; ++number) {
    const std::string_view line = take_line(text);
    if (number < kLinesOfEachSide) {
      shown += cat(kIndent, mark, ' ', window(without_newline(line), number == 0 ? from : 0), '\n');
      shown += line.ends_with('\n') ? "" : cat(kIndent, "\\ no newline at the end\n");
    }
  }
  if (count > kLinesOfEachSide) {
    shown += cat(kIndent, mark, " ... ", count - kLinesOfEachSide, " more\n");
  }
  return shown;
}

// Where to start two long lines, so that what differs is in sight.
size_t column_to_show(std::string_view before, std::string_view after) {
  const std::string_view old_line = take_line(before);
  const std::string_view new_line = take_line(after);
  const auto column =
      static_cast<size_t>(std::ranges::mismatch(old_line, new_line).in1 - old_line.begin());
  return column < kWidth * 3 / 4 ? 0 : column - kWidth / 4;
}

}  // namespace

std::string format_phrase(std::string_view bytes, Length length) {
  return length == Length::full ? escaped(bytes) : window(bytes, 0);
}

std::string format_block(std::string_view label, std::string_view bytes, Length length) {
  const size_t count = count_lines(bytes);
  const bool is_cut = length == Length::cut && count > 2 * kLinesAtEachEnd + 1;
  std::string block;
  for (size_t number = 0; number < count; ++number) {
    const std::string_view line = without_newline(take_line(bytes));
    if (!is_cut || number < kLinesAtEachEnd || number >= count - kLinesAtEachEnd) {
      block +=
          cat(kIndent, label, " |", line.empty() ? "" : " ", format_phrase(line, length), '\n');
    } else if (number == kLinesAtEachEnd) {
      block += cat(kIndent, label, " : ", count - 2 * kLinesAtEachEnd, " more lines\n");
    }
  }
  return block;
}

std::string format_diff(std::string_view before, std::string_view after) {
  std::string diff;
  size_t line_number = 1;
  for (size_t changes = 0; before != after; ++changes) {
    if (changes == kMostChanges) {
      return cat(diff, kIndent, "... and more differences\n");
    }
    const std::string_view alike(before.begin(), std::ranges::mismatch(before, after).in1);
    std::string_view same = alike.substr(0, alike.rfind('\n') + 1);
    before.remove_prefix(same.size());
    after.remove_prefix(same.size());
    const size_t same_count = count_lines(same);
    line_number += same_count;
    diff += cat(kIndent, "@ line ", line_number, '\n');
    for (size_t left = same_count; left > 0; --left) {
      const std::string_view line = take_line(same);
      if (left <= kContextLines) {
        diff += cat(kIndent, "  ", window(without_newline(line), 0), '\n');
      }
    }
    const Change change = first_change(before, after);
    const size_t from = change.removed > 0 && change.added > 0 ? column_to_show(before, after) : 0;
    diff += take_changed('-', before, change.removed, from);
    diff += take_changed('+', after, change.added, from);
    line_number += change.removed;
  }
  return diff;
}

}  // namespace dsec::cli
