// Streaming tar, in the ustar, pax and GNU forms. A library would more than double the agent.
#pragma once

#include "agent/files/bytes.h"

namespace dsec::agent {

struct TarEntry {
  enum class Kind : char { file = '0', hard_link = '1', symlink = '2', folder = '5', fifo = '6' };

  std::string name;
  Kind kind = Kind::file;
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint64_t size = 0;
  uint64_t mtime = 0;
  std::string link;

  bool operator==(const TarEntry&) const = default;
};

// The blocks that go before an entry's content, and after it.
std::string tar_header(const TarEntry& entry);
std::string tar_padding(uint64_t size);
std::string tar_end();

// read() gives the content of the entry that next() last gave.
class TarReader final : public ByteSource {
 public:
  explicit TarReader(ByteSource& archive) : archive_(archive) {}

  Result<std::optional<TarEntry>> next();
  Result<size_t> read(std::span<char> buffer) override;

 private:
  Result<std::string> take(size_t size);
  Result<> skip_rest();

  ByteSource& archive_;
  uint64_t left_ = 0;
  size_t padding_ = 0;
};

}  // namespace dsec::agent
