#include "trajectory/records.h"

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>

#include "base/crypto.h"
#include "base/units.h"

namespace dsec::trajectory {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kFormatName = "dsec trajectory, format ";
constexpr std::string_view kHeader = "dsec trajectory, format 1      \n";
static_assert(kHeader.size() == kHashSize);

constexpr size_t kCheckedSize = kHeadSize - sizeof(uint32_t);
constexpr size_t kMostReadAhead = 64 * kKiB;

template <class Number>
void put(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

template <class Number>
Number take(std::string_view& bytes) {
  Number number{};
  std::memcpy(&number, bytes.data(), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

uint32_t crc_of(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

Failure cut_short(uint64_t offset) {
  Failure failure = damaged(offset, "it is cut short");
  failure.value().os_error = ENODATA;
  return failure;
}

template <class Message>
Result<Message> decode(const Head& head, RecordType type, std::string_view payload) {
  Message message;
  if (head.type != type || !wire::decode_fields(payload, message)) {
    return damaged(head.offset, "a record makes no sense");
  }
  return message;
}

}  // namespace

Failure damaged(uint64_t offset, std::string_view what) {
  return fail(Code::log_damaged, "the trajectory is damaged at byte ", offset, ": ", what,
              "; leave this rollout out, and check the node's disk");
}

Batch::Batch(Tail tail) : start_(tail.length), tail_(std::move(tail)) {
  if (start_ == 0) {
    bytes_ = tail_.hash = kHeader;
  }
}

uint64_t Batch::add(const Intent& intent) {
  add_record(RecordType::intent, tail_.next_index, wire::encode_fields(intent));
  return tail_.next_index++;
}

void Batch::add(uint64_t index, const Conclusion& conclusion) {
  add_record(RecordType::conclusion, index, wire::encode_fields(conclusion));
}

void Batch::add_record(RecordType type, uint64_t index, std::string_view payload) {
  const size_t start = bytes_.size();
  bytes_.reserve(start + kHeadSize + payload.size() + kHashSize);
  put(bytes_, static_cast<uint32_t>(payload.size()));
  put(bytes_, type);
  put(bytes_, index);
  put(bytes_, crc_of(std::string_view(bytes_).substr(start)));
  bytes_ += payload;
  Sha256 hash;
  hash.update(tail_.hash);
  hash.update(std::string_view(bytes_).substr(start));
  tail_.hash = hash.finish_raw();
  bytes_ += tail_.hash;
}

Result<Tail> Batch::write_to(int file) const {
  for (size_t done = 0; done < bytes_.size();) {
    const ssize_t count =
        pwrite(file, bytes_.data() + done, bytes_.size() - done, static_cast<off_t>(start_ + done));
    if (count < 0 && errno != EINTR) {
      Failure failure = fail_errno("append");
      std::ignore = ftruncate(file, static_cast<off_t>(start_));
      return failure;
    }
    done += static_cast<size_t>(std::max<ssize_t>(count, 0));
  }
  return Tail{start_ + bytes_.size(), tail_.hash, tail_.next_index};
}

Result<std::string_view> RecordReader::bytes_at(uint64_t offset, size_t size) {
  if (offset + size > length_) {
    return cut_short(length_);
  }
  if (offset < buffered_at_ || offset + size > buffered_at_ + buffer_.size()) {
    // One step's lookup reads little, and a scan soon reads much at once.
    buffer_.resize(std::min<uint64_t>(std::max(size, read_ahead_), length_ - offset));
    read_ahead_ = std::min(2 * read_ahead_, kMostReadAhead);
    buffered_at_ = offset;
    const ssize_t count =
        pread(file_.get(), buffer_.data(), buffer_.size(), static_cast<off_t>(offset));
    if (count < static_cast<ssize_t>(size)) {
      buffer_.clear();
      return damaged(offset, count < 0 ? std::strerror(errno) : "the file has become shorter");
    }
    buffer_.resize(static_cast<size_t>(count));
  }
  return std::string_view(buffer_).substr(offset - buffered_at_, size);
}

Result<> RecordReader::check_header() {
  DSEC_TRY(header, bytes_at(0, kHeader.size()));
  if (header == kHeader) {
    return {};
  }
  if (header.starts_with(kFormatName) &&
      parse_number<unsigned>(trim(header.substr(kFormatName.size()))) > 1U) {
    return fail(Code::unsupported, "the trajectory was written by a newer dsec; upgrade dsec");
  }
  return damaged(0, "it has no header");
}

// After a power cut, a file may have its new length and not yet its new bytes.
bool RecordReader::is_zero_from(uint64_t offset) {
  for (; offset < length_; offset += kMostReadAhead) {
    const auto bytes = bytes_at(offset, std::min<uint64_t>(kMostReadAhead, length_ - offset));
    if (!bytes || bytes->find_first_not_of('\0') != std::string_view::npos) {
      return false;
    }
  }
  return true;
}

Result<Head> RecordReader::head_at(uint64_t offset) {
  DSEC_TRY(bytes, bytes_at(offset, kHeadSize));
  const uint32_t crc = crc_of(bytes.substr(0, kCheckedSize));
  const Head head{offset, take<uint32_t>(bytes), take<RecordType>(bytes), take<uint64_t>(bytes)};
  if (take<uint32_t>(bytes) != crc) {
    return is_zero_from(offset) ? cut_short(offset) : damaged(offset, "a record's head is wrong");
  }
  return head.end() <= length_ ? Result<Head>(head) : cut_short(length_);
}

Result<std::string> RecordReader::hash_before(uint64_t offset) {
  DSEC_TRY(hash, bytes_at(offset - kHashSize, kHashSize));
  return std::string(hash);
}

Result<std::string_view> RecordReader::payload_of(const Head& head) {
  const size_t hashed = kHashSize + kHeadSize + head.size;
  DSEC_TRY(bytes, bytes_at(head.offset - kHashSize, hashed + kHashSize));
  Sha256 hash;
  hash.update(bytes.substr(0, hashed));
  if (hash.finish_raw() != bytes.substr(hashed)) {
    return damaged(head.offset, cat("entry ", head.index, " does not match its hash"));
  }
  return bytes.substr(kHashSize + kHeadSize, head.size);
}

Result<> RecordReader::check(const Head& head) {
  DSEC_CHECK(payload_of(head));
  return {};
}

Result<Intent> RecordReader::intent(const Head& head) {
  DSEC_TRY(payload, payload_of(head));
  return decode<Intent>(head, RecordType::intent, payload);
}

Result<Conclusion> RecordReader::conclusion(const Head& head) {
  DSEC_TRY(payload, payload_of(head));
  return decode<Conclusion>(head, RecordType::conclusion, payload);
}

}  // namespace dsec::trajectory
