// A folder for one job's files, removed with all that is still in it.
#pragma once

#include "os/fd.h"

namespace dsec::image {

class Scratch {
 public:
  // `parent` must outlive it.
  static Result<Scratch> make(int parent);
  // Frees what a killed server left there.
  static Result<> clear(int parent);

  Scratch(Scratch&&) = default;
  ~Scratch();

  int get() const { return folder_.get(); }

 private:
  Scratch(int parent, std::string name, Fd folder);

  int parent_;
  std::string name_;
  Fd folder_;
};

}  // namespace dsec::image
