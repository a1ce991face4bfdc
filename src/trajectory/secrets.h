// Keeps keys out of what is stored. A mask is as long as its key, so wire forms stay whole.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace dsec::trajectory {

// Gives where it was.
std::vector<uint64_t> mask(std::string& bytes, std::string_view secret);

// Puts it back, in `bytes` that start at `offset` of what was masked.
void unmask(std::span<char> bytes, uint64_t offset, std::string_view secret,
            const std::vector<uint64_t>& places);

struct Secrets {
  std::string api_key;  // Put back for whoever repeats a step, so that the answer is exact.
  std::string other;

  // Gives where the API key was.
  std::vector<uint64_t> hide(std::string& bytes) const {
    mask(bytes, other);
    return mask(bytes, api_key);
  }
};

}  // namespace dsec::trajectory
