#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/mman.h>

#include "os/file.h"
#include "os/tree.h"
#include "trajectory/content.h"
#include "trajectory/reading.h"

namespace dsec::trajectory {
namespace {

RecordReader reader_of(std::string_view bytes) {
  Fd file(memfd_create("log", MFD_CLOEXEC));
  EXPECT_TRUE(write_all(file.get(), bytes));
  return {std::move(file), bytes.size()};
}

struct Sample {
  std::string bytes;
  std::vector<std::string> requests;
  std::vector<std::optional<std::string>> results;
  std::vector<uint64_t> offsets;  // Of each intent.
  std::vector<uint64_t> edges;    // Where the header and each record end.
};

// Entries begin and end in any order, and some never end.
Sample random_log() {
  Sample sample;
  Batch batch({});
  std::vector<uint64_t> open;
  for (const std::string& text : *rc::gen::nonEmpty<std::vector<std::string>>()) {
    sample.edges.push_back(batch.size());
    if (open.empty() || *rc::gen::arbitrary<bool>()) {
      sample.offsets.push_back(batch.size());
      open.push_back(batch.add({.request = text}));
      sample.requests.push_back(text);
      sample.results.emplace_back();
    } else {
      const uint64_t index = *rc::gen::elementOf(open);
      std::erase(open, index);
      batch.add(index, {.bytes = text});
      sample.results[index] = text;
    }
  }
  sample.edges.push_back(batch.size());
  const Fd file(memfd_create("log", MFD_CLOEXEC));
  RC_ASSERT(batch.write_to(file.get()).has_value());
  sample.bytes = read_all(file.get(), kGiB).value();
  return sample;
}

Result<std::vector<Entry>> all_entries(std::string_view bytes, uint64_t from = 0) {
  EntryReader reader(reader_of(bytes), from);
  std::vector<Entry> entries;
  while (true) {
    DSEC_TRY(entry, reader.next());
    if (!entry) {
      return entries;
    }
    entries.push_back(std::move(*entry));
  }
}

bool matches(const Entry& entry, const Sample& sample) {
  const auto result = entry.conclusion ? std::optional(entry.conclusion->bytes) : std::nullopt;
  return entry.intent.request == sample.requests.at(entry.index) &&
         result == sample.results.at(entry.index);
}

RC_GTEST_PROP(Log, GivesEntriesInTheOrderBegunWithTheirOwnResults, ()) {
  const Sample sample = random_log();
  const auto from = *rc::gen::inRange<uint64_t>(0, sample.requests.size() + 1);
  const auto entries = all_entries(sample.bytes, from).value();
  RC_ASSERT(entries.size() == sample.requests.size() - from);
  RecordReader log = reader_of(sample.bytes);
  for (size_t place = 0; place < entries.size(); ++place) {
    const Entry alone = read_entry(log, sample.offsets[from + place]).value();
    RC_ASSERT(entries[place].index == from + place);
    RC_ASSERT(matches(entries[place], sample) && matches(alone, sample));
    RC_ASSERT(alone.hash == entries[place].hash);
  }
}

RC_GTEST_PROP(Log, ACutAnywhereIsRepairedToTheLastWholeRecord, ()) {
  const Sample sample = random_log();
  const auto cut = *rc::gen::inRange<uint64_t>(kHashSize, sample.bytes.size() + 1);
  const uint64_t edge = *(std::ranges::upper_bound(sample.edges, cut) - 1);
  RecordReader torn = reader_of(sample.bytes.substr(0, cut));
  const Tail tail = survey(torn).value().tail;
  RC_ASSERT(tail.length == edge);

  const Fd file(memfd_create("log", MFD_CLOEXEC));
  RC_ASSERT(write_all(file.get(), sample.bytes.substr(0, edge)).has_value());
  Batch more(tail);
  more.add({.request = "after"});
  RC_ASSERT(more.write_to(file.get()).has_value());
  lseek(file.get(), 0, SEEK_SET);
  const auto entries = all_entries(read_all(file.get(), kGiB).value()).value();
  RC_ASSERT(entries.back().intent.request == "after");
}

RC_GTEST_PROP(Log, AChangeOfAnyBitIsReportedAndNeverTakenForATornTail, ()) {
  Sample sample = random_log();
  const auto place = *rc::gen::inRange<size_t>(0, sample.bytes.size());
  sample.bytes[place] = static_cast<char>(sample.bytes[place] ^ (1 << *rc::gen::inRange(0, 8)));
  RC_ASSERT(!all_entries(sample.bytes).has_value());
  RecordReader log = reader_of(sample.bytes);
  const auto found = survey(log);
  RC_ASSERT(!found || found->tail.length == sample.bytes.size());
}

RC_GTEST_PROP(Log, ARecordThatIsTakenOutIsMissed, ()) {
  Sample sample = random_log();
  RC_PRE(sample.edges.size() > 2U);
  const auto record = *rc::gen::inRange<size_t>(0, sample.edges.size() - 2);
  sample.bytes.erase(sample.edges[record], sample.edges[record + 1] - sample.edges[record]);
  RC_ASSERT(all_entries(sample.bytes).error().code == Code::log_damaged);
}

RC_GTEST_PROP(Log, ZerosAfterAPowerCutAreATornTail, ()) {
  const Sample sample = random_log();
  RecordReader log = reader_of(sample.bytes + std::string(*rc::gen::inRange(1, 100'000), '\0'));
  RC_ASSERT(survey(log).value().tail.length == sample.bytes.size());
}

TEST(Log, OneFromALaterVersionIsNotCalledDamaged) {
  EXPECT_EQ(all_entries("dsec trajectory, format 2      \n").error().code, Code::unsupported);
}

RC_GTEST_PROP(Content, HoldsNoKeyHoweverItIsCutIntoPiecesAndComesBackExact, ()) {
  const std::string key = "e2b_0123456789abcdef";
  std::string original(kLargestInline - 100, 'x');
  for (int count = 0; count < 12; ++count) {
    original += key + std::string(*rc::gen::inRange(0, 3), 'y');
  }
  std::string path = "/var/tmp/dsec-content-XXXXXX";
  RC_ASSERT(mkdtemp(path.data()) != nullptr);
  ContentWriter writer(AT_FDCWD, path + "/file", {key, ""});
  for (size_t done = 0, size = kLargestInline - 100; done < original.size();
       done += std::exchange(size, *rc::gen::inRange<size_t>(1, 50))) {
    RC_ASSERT(writer.add(std::string_view(original).substr(done, size)).has_value());
  }
  const Content content = writer.finish().value();
  const auto file = open_content(AT_FDCWD, path + "/file", content);
  RC_ASSERT(remove_tree(AT_FDCWD, path).has_value());
  std::string stored = read_all(file.value().get(), kGiB).value();
  RC_ASSERT(stored.find(key) == std::string::npos);
  unmask(stored, 0, key, content.masked);
  RC_ASSERT(stored == original);
  RC_ASSERT(content.sha256 == sha256_hex(original));
}

}  // namespace
}  // namespace dsec::trajectory
