#include "image/glob_set.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace dsec::image {
namespace {

// Each UTF-8 sequence, or stray byte, as one number. They sort as their code points do.
std::u32string letters_of(std::string_view text) {
  std::u32string letters;
  while (!text.empty()) {
    auto size = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text[0])));
    if (size < 2 || size > text.size() || !is_utf8(text.substr(0, size))) {
      size = 1;
    }
    char32_t letter = 0;
    for (const char byte : text.substr(0, size)) {
      letter = letter << 8 | static_cast<uint8_t>(byte);
    }
    letters += letter;
    text.remove_prefix(size);
  }
  return letters;
}

bool negates(char32_t letter) { return letter == '!' || letter == '^'; }

// With its brackets; zero if `text` does not start with a set.
size_t size_of_set(std::u32string_view text) {
  if (text.size() < 3 || text[0] != '[') {
    return 0;
  }
  const size_t close = text.find(']', negates(text[1]) ? 3 : 2);
  return close < text.find('/') ? close + 1 : 0;
}

}  // namespace

void GlobSet::add_literal(std::u32string_view text) {
  for (const char32_t letter : text) {
    steps_.push_back({Step::Kind::literal, letter});
  }
}

void GlobSet::add(std::string_view folder, std::string_view glob) {
  starts_.push_back(static_cast<uint32_t>(steps_.size()));
  add_literal(letters_of(folder));
  const std::u32string letters = letters_of(glob);
  for (std::u32string_view rest = letters; !rest.empty();) {
    size_t used = 1;
    if (const size_t size = size_of_set(rest); size > 0) {
      used = size;
      steps_.push_back({Step::Kind::set, '[', static_cast<uint32_t>(size)});
      add_literal(rest.substr(1, size - 1));
    } else if (rest[0] == '*') {
      used = std::min(rest.find_first_not_of('*'), rest.size());
      if (used > 1 && rest.substr(used).starts_with('/') && steps_.back().letter == '/') {
        steps_.back().skip = 2;
      }
      steps_.push_back({used > 1 ? Step::Kind::globstar : Step::Kind::star});
    } else {
      steps_.push_back({rest[0] == '?' ? Step::Kind::any : Step::Kind::literal, rest[0]});
    }
    rest.remove_prefix(used);
  }
  steps_.push_back({Step::Kind::end});
}

// A star may match nothing. No star follows another.
void GlobSet::reach(uint32_t index, State& state) const {
  state.push_back(index);
  if (steps_[index].kind == Step::Kind::star || steps_[index].kind == Step::Kind::globstar) {
    state.push_back(index + 1);
  }
}

bool GlobSet::set_has(uint32_t index, char32_t letter) const {
  const bool negated = negates(steps_[index + 1].letter);
  const uint32_t close = index + steps_[index].skip - 1;
  for (uint32_t at = index + (negated ? 2 : 1); at < close; ++at) {
    const char32_t low = steps_[at].letter;
    if (at + 2 < close && steps_[at + 1].letter == '-') {
      at += 2;
    }
    if (letter >= low && letter <= steps_[at].letter) {
      return !negated;
    }
  }
  return negated;
}

void GlobSet::advance(const State& from, char32_t letter, State& to) const {
  to.clear();
  uint32_t skipped_to = 0;
  for (uint32_t index : from) {
    const Step& step = steps_[index];
    switch (step.kind) {
      case Step::Kind::literal:
        if (letter != step.letter || index < skipped_to) {
          break;
        }
        reach(index + 1, to);
        while (steps_[index].skip > 0) {
          index += steps_[index].skip;
          reach(index + 1, to);
          skipped_to = index;
        }
        break;
      case Step::Kind::any:
        if (letter != '/') {
          reach(index + 1, to);
        }
        break;
      case Step::Kind::set:
        if (letter == step.letter) {
          reach(index + 1, to);
        }
        if (letter != '/' && set_has(index, letter)) {
          reach(index + step.skip, to);
        }
        break;
      case Step::Kind::star:
      case Step::Kind::globstar:
        if (letter != '/' || step.kind == Step::Kind::globstar) {
          reach(index, to);
        }
        break;
      case Step::Kind::end:
        break;
    }
  }
  std::ranges::sort(to);
  to.erase(std::ranges::unique(to).begin(), to.end());
}

GlobSet::State GlobSet::enter(const State& folder, std::string_view name) const {
  State state;
  State next;
  advance(folder, '/', state);
  for (const char32_t letter : letters_of(name)) {
    advance(state, letter, next);
    state.swap(next);
  }
  return state;
}

bool GlobSet::names_or_enters(uint32_t place) const {
  const Step& step = steps_[place];
  return step.kind == Step::Kind::end ||
         (step.letter == '/' && place > 0 && steps_[place - 1].kind != Step::Kind::globstar);
}

bool GlobSet::matches(const State& state) const {
  return std::ranges::any_of(
      state, [this](uint32_t index) { return steps_[index].kind == Step::Kind::end; });
}

}  // namespace dsec::image
