// A log's file: a header of 32 bytes, then records that are only ever appended.
//
//   record   size (4)  type (1)  index (8)  CRC-32 of those (4)  payload (size)  hash (32)
//
// Numbers are little-endian. The hash is SHA-256 of all from the 32 bytes before the record to the
// end of its payload, so it covers the whole log up to there. The CRC tells a record that was cut
// short from one whose size is damaged.
#pragma once

#include "os/fd.h"
#include "trajectory/entry.h"

namespace dsec::trajectory {

constexpr size_t kHashSize = 32;
constexpr size_t kHeadSize = 17;

enum class RecordType : uint8_t { intent = 1, conclusion };

// Where the next record goes.
struct Tail {
  uint64_t length = 0;
  std::string hash;
  uint64_t next_index = 0;
};

// Records on their way to a file. With an empty tail, the header goes first.
class Batch {
 public:
  explicit Batch(Tail tail);

  // Gives the entry's index.
  uint64_t add(const Intent& intent);
  void add(uint64_t index, const Conclusion& conclusion);

  // Gives the new tail. After a failure the file is as it was.
  Result<Tail> write_to(int file) const;
  size_t size() const { return bytes_.size(); }

 private:
  void add_record(RecordType type, uint64_t index, std::string_view payload);

  uint64_t start_;
  Tail tail_;
  std::string bytes_;
};

struct Head {
  uint64_t offset = 0;
  uint32_t size = 0;
  RecordType type = RecordType::intent;
  uint64_t index = 0;

  uint64_t end() const { return offset + kHeadSize + size + kHashSize; }
};

// Reads the first `length` bytes of a log. Damage is log_damaged, and a record that the end cuts
// short has the os_error ENODATA as well.
class RecordReader {
 public:
  static constexpr uint64_t kFirstRecord = kHashSize;

  RecordReader(Fd file, uint64_t length) : file_(std::move(file)), length_(length) {}

  uint64_t length() const { return length_; }

  Result<> check_header();
  Result<Head> head_at(uint64_t offset);
  Result<std::string> hash_before(uint64_t offset);

  // Each checks the record's hash.
  Result<> check(const Head& head);
  Result<Intent> intent(const Head& head);
  Result<Conclusion> conclusion(const Head& head);

 private:
  // Valid until the next call.
  Result<std::string_view> bytes_at(uint64_t offset, size_t size);
  Result<std::string_view> payload_of(const Head& head);
  bool is_zero_from(uint64_t offset);

  Fd file_;
  uint64_t length_;
  uint64_t buffered_at_ = 0;
  std::string buffer_;
  size_t read_ahead_ = 2048;
};

Failure damaged(uint64_t offset, std::string_view what);

}  // namespace dsec::trajectory
