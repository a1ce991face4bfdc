// Hides secrets in an answer that arrives in pieces, and keeps its length.
#pragma once

#include <string>
#include <vector>

namespace dsec::network {

class Mask {
 public:
  // A shorter one would be found in answers that have nothing to do with it.
  static constexpr size_t kShortest = 8;

  // Hides it but for a scheme, such as "Bearer", and each long word of it by itself.
  void add(std::string_view header_value);
  bool empty() const { return secrets_.empty(); }

  void apply(std::string& whole) const;

  // Holds back the end of an unfinished line. How much must not depend on whether that looks like
  // a secret, or a sandbox could guess one byte by byte. An empty piece is the last.
  std::string pass(std::string_view piece);

 private:
  std::vector<std::string> secrets_;
  std::string held_;
};

}  // namespace dsec::network
