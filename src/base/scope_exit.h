// Runs a function when a scope is left, by whatever path.
#pragma once

#include <utility>

namespace dsec {

template <class Function>
class ScopeExit {
 public:
  explicit ScopeExit(Function function) : function_(std::move(function)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() {
    if (armed_) {
      function_();
    }
  }

  void cancel() { armed_ = false; }

 private:
  Function function_;
  bool armed_ = true;
};

}  // namespace dsec
