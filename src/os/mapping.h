// The move-only owner of a file's bytes, mapped into memory and shared.
#pragma once

#include <sys/mman.h>

#include <memory>

#include "base/result.h"

namespace dsec {

class Mapping {
 public:
  static Result<Mapping> of(int file, size_t size, int protection) {
    void* address = mmap(nullptr, size, protection, MAP_SHARED, file, 0);
    if (address == MAP_FAILED) {
      return fail_errno("map a file");
    }
    return Mapping(static_cast<char*>(address), size);
  }

  char* data() const { return address_.get(); }
  std::string_view bytes() const { return {address_.get(), address_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* address) const { munmap(address, size); }
  };

  Mapping(char* address, size_t size) : address_(address, Unmap{size}) {}

  std::unique_ptr<char, Unmap> address_;
};

}  // namespace dsec
