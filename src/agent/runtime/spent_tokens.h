// The tokens whose work has been done, so that none is done twice, whatever the server has lost.
#pragma once

#include <map>

#include "base/result.h"

namespace dsec::agent {

// Tokens are dense, so each takes about a bit. Zero is never spent.
class SpentTokens {
 public:
  void add(uint64_t token) { words_[token / kWordBits] |= bit_of(token); }

  bool has(uint64_t token) const {
    const auto word = words_.find(token / kWordBits);
    return token != 0 && word != words_.end() && (word->second & bit_of(token)) != 0;
  }

  Result<> check_unused(uint64_t token) const {
    if (has(token)) {
      return Failure(Error{Code::step_interrupted, "this step has run, and its result is lost",
                           Executed::unknown});
    }
    return {};
  }

 private:
  static constexpr uint64_t kWordBits = 64;
  static uint64_t bit_of(uint64_t token) { return uint64_t{1} << (token % kWordBits); }

  std::map<uint64_t, uint64_t> words_;
};

}  // namespace dsec::agent
