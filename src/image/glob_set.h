// Matches paths against many globs at once, one name at a time as a walk descends.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dsec::image {

// * and ? stay within a name, and match a leading dot too. ** crosses folders, and /**/ may be
// none. [a-z] and [!a-z] match one character, or their own text. There are no escapes.
//
// All ways of matching advance together, so the time is at most the globs' length by the path's.
class GlobSet {
 public:
  // The places in the globs that the path so far can have reached.
  using State = std::vector<uint32_t>;

  // The memory that each byte given to add() takes.
  static constexpr size_t kCostOfByte = 12;

  // `folder` is taken as it is. Both start with a slash, unless `folder` is empty.
  void add(std::string_view folder, std::string_view glob);

  const State& at_root() const { return starts_; }
  State enter(const State& folder, std::string_view name) const;
  bool matches(const State& state) const;

  // The places of each glob are one run, and this is where the next glob's will start.
  uint32_t size() const { return static_cast<uint32_t>(steps_.size()); }

  // Whether a glob that has reached `place` names the path, or something under that very path.
  bool names_or_enters(uint32_t place) const;

 private:
  struct Step {
    enum class Kind { literal, any, set, star, globstar, end };

    Kind kind;
    char32_t letter = 0;
    uint32_t skip = 0;  // How far ahead a set ends, or a /**/ that matches no folder.
  };

  void add_literal(std::u32string_view text);
  void reach(uint32_t index, State& state) const;
  bool set_has(uint32_t index, char32_t letter) const;
  void advance(const State& from, char32_t letter, State& to) const;

  std::vector<Step> steps_;
  State starts_;
};

}  // namespace dsec::image
