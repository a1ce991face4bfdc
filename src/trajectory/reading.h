// Entries out of a log's records: one step's, all in order, or what a writer needs to go on.
#pragma once

#include <deque>
#include <map>

#include "trajectory/records.h"

namespace dsec::trajectory {

// The entry whose intent is at that offset.
Result<Entry> read_entry(RecordReader& log, uint64_t offset);

struct Survey {
  Tail tail;                      // Before a torn record, if there is one.
  std::map<uint64_t, Head> open;  // The intents that have no conclusion, by index.
};

// Reads heads alone, so damage to a payload shows only when that is read.
Result<Survey> survey(RecordReader& log);

// Gives entries in the order begun, and checks every record. Its memory follows how many entries
// began during the longest one, not the log's length.
class EntryReader {
 public:
  EntryReader(RecordReader log, uint64_t from) : log_(std::move(log)), from_(from) {}

  // Nothing at the end. Damage is given after the entries that ended before it.
  Result<std::optional<Entry>> next();

 private:
  struct Waiting {
    Head intent;
    std::optional<Head> conclusion;
  };

  Result<> advance();

  RecordReader log_;
  uint64_t from_;
  uint64_t offset_ = 0;
  uint64_t next_index_ = 0;
  std::deque<Waiting> waiting_;
};

}  // namespace dsec::trajectory
