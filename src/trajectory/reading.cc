#include "trajectory/reading.h"

namespace dsec::trajectory {
namespace {

Result<Entry> assemble(RecordReader& log, const Head& first, const std::optional<Head>& last) {
  DSEC_TRY(intent, log.intent(first));
  Entry entry{first.index, std::move(intent)};
  if (last) {
    DSEC_TRY(conclusion, log.conclusion(*last));
    entry.conclusion = std::move(conclusion);
  }
  DSEC_TRY(hash, log.hash_before(last.value_or(first).end()));
  entry.hash = std::move(hash);
  return entry;
}

}  // namespace

Result<Entry> read_entry(RecordReader& log, uint64_t offset) {
  DSEC_CHECK(log.hash_before(offset));  // So that one read usually has all.
  DSEC_TRY(first, log.head_at(offset));
  for (offset = first.end(); offset < log.length();) {
    DSEC_TRY(head, log.head_at(offset));
    if (head.type == RecordType::conclusion && head.index == first.index) {
      return assemble(log, first, head);
    }
    offset = head.end();
  }
  return assemble(log, first, std::nullopt);
}

Result<Survey> survey(RecordReader& log) {
  DSEC_CHECK(log.check_header());
  Survey found{{RecordReader::kFirstRecord}};
  while (found.tail.length < log.length()) {
    const auto head = log.head_at(found.tail.length);
    if (!head && head.error().os_error == ENODATA) {
      break;
    }
    DSEC_CHECK(head);
    if (head->type == RecordType::intent) {
      found.open[head->index] = *head;
      found.tail.next_index = head->index + 1;
    } else {
      found.open.erase(head->index);
    }
    found.tail.length = head->end();
  }
  DSEC_TRY(hash, log.hash_before(found.tail.length));
  found.tail.hash = std::move(hash);
  return found;
}

Result<> EntryReader::advance() {
  DSEC_TRY(head, log_.head_at(offset_));
  if (head.type == RecordType::intent ? head.index != next_index_ : head.index >= next_index_) {
    return damaged(offset_, "a record is out of order");
  }
  DSEC_CHECK(log_.check(head));
  const uint64_t age = next_index_ - head.index;
  if (head.type == RecordType::intent) {
    ++next_index_;
    if (head.index >= from_) {
      waiting_.push_back({head});
    }
  } else if (age <= waiting_.size()) {
    waiting_[waiting_.size() - age].conclusion = head;
  }
  offset_ = head.end();
  return {};
}

Result<std::optional<Entry>> EntryReader::next() {
  if (offset_ == 0) {
    DSEC_CHECK(log_.check_header());
    offset_ = RecordReader::kFirstRecord;
  }
  while (offset_ < log_.length() && (waiting_.empty() || !waiting_.front().conclusion)) {
    DSEC_CHECK(advance());
  }
  if (waiting_.empty()) {
    return std::nullopt;
  }
  const Waiting first = waiting_.front();
  waiting_.pop_front();
  return assemble(log_, first.intent, first.conclusion);
}

}  // namespace dsec::trajectory
