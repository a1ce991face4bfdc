#include "store/check/behaviours.h"

#include <algorithm>
#include <atomic>

#include "store/check/trial_tools.h"

namespace dsec::store {
namespace {

Result<> try_access(const Views& views) {
  DSEC_CHECK(views.writer.prepare());
  DSEC_CHECK(views.writer.put("access", "hello"));
  DSEC_CHECK(views.writer.status("access"));
  return {};
}

Result<> try_new_names(const Views& views) {
  for (const char* key : {"new-name", "new/folder/name", "new/folder/other"}) {
    DSEC_CHECK(expect_missing(views.observer, key));
    DSEC_CHECK(views.writer.put(key, key));
    DSEC_CHECK(expect_bytes(views.observer, key, key));
  }
  return {};
}

Result<> try_whole_objects(const Views& views) {
  // Their sizes differ, so that a stale length shows too.
  const std::string versions[] = {noise(300 * kKiB, 1), noise(200 * kKiB, 2)};
  const std::string key = "whole/object";
  DSEC_CHECK(views.writer.put(key, versions[0]));
  std::atomic<bool> is_writing = true;
  const auto write = [&] {
    Result<> written;
    for (size_t round = 1; round <= 12 && written; ++round) {
      written = views.writer.put(key, versions[round % 2]);
    }
    is_writing = false;
    return written;
  };
  const auto watch = [&]() -> Result<> {
    while (is_writing) {
      // A read may fail when its file is replaced under it. It may not be wrong.
      const auto seen = views.observer.get(key, kMiB);
      if (seen && *seen != versions[0] && *seen != versions[1]) {
        return fail(Code::internal, "a reader saw ", seen->size(), " bytes of neither version");
      }
      if (!seen && seen.error().code == Code::not_found) {
        return fail(Code::internal, "a reader found no object while it was being replaced");
      }
    }
    return {};
  };
  return in_parallel(2, 2, [&](size_t role) { return role == 0 ? write() : watch(); });
}

Result<> try_exclusive_create(const Views& views) {
  constexpr size_t kRacers = 4;
  const Deadline enough = after(2s);  // Some servers make each loser wait a second.
  for (int round = 0; round < 20 && Clock::now() < enough; ++round) {
    const std::string key = cat("exclusive/", round);
    std::atomic<size_t> winners = 0;
    std::atomic<size_t> winner = 0;
    DSEC_CHECK(in_parallel(kRacers, kRacers, [&](size_t racer) -> Result<> {
      ObjectStore& store = racer % 2 == 0 ? views.writer : views.observer;
      DSEC_TRY(has_won, store.put_new(key, cat("racer ", racer)));
      if (has_won) {
        ++winners;
        winner = racer;
      }
      return {};
    }));
    if (winners != 1) {
      return fail(Code::internal, winners.load(), " of ", kRacers, " writers created one name");
    }
    DSEC_CHECK(expect_bytes(views.observer, key, cat("racer ", winner.load())));
  }
  return {};
}

Result<> try_fresh_listings(const Views& views) {
  std::vector<std::string> keys;
  for (const char* key : {"fresh/a.1", "fresh/a.2", "fresh/b/c"}) {
    DSEC_CHECK(expect_keys(views.observer, "fresh/", keys));
    DSEC_CHECK(views.writer.put(key, ""));
    keys.emplace_back(key);
  }
  DSEC_CHECK(expect_keys(views.observer, "fresh/", keys));
  return expect_keys(views.observer, "fresh/a.", {keys[0], keys[1]});
}

Result<> try_long_listings(const Views& views) {
  std::vector<std::string> keys(views.has_pages ? 1010 : 40);
  for (size_t index = 0; index < keys.size(); ++index) {
    // Long names, so that a folder takes more than one read.
    keys[index] = cat("long/", std::string(100, 'n'), 10000 + index);
  }
  DSEC_CHECK(
      in_parallel(8, keys.size(), [&](size_t index) { return views.writer.put(keys[index], ""); }));
  return expect_keys(views.observer, "long/", keys);
}

Result<> try_lengths(const Views& views) {
  for (const size_t size : {0, 1, 4097, 1048577}) {
    const std::string key = cat("lengths/", size);
    DSEC_CHECK(views.writer.put(key, noise(size, size)));
    DSEC_TRY(status, views.observer.status(key));
    if (status.size != size) {
      return fail(Code::internal, "an object of ", size, " bytes is said to have ", status.size);
    }
    DSEC_CHECK(expect_bytes(views.observer, key, noise(size, size)));
  }
  return {};
}

Result<> try_ranged_reads(const Views& views) {
  const std::string whole = noise(kLargeSize, 3);
  DSEC_CHECK(put_as_file(views.writer, "large", whole));
  DSEC_TRY(reader, views.observer.open_reader("large"));
  const std::pair<uint64_t, size_t> ranges[] = {
      {0, 1},
      {4095, 2},
      {kMiB + 7, 3 * kMiB},
      {(16 * kMiB) - 100, 200},  // Across two parts of the upload.
      {kLargeSize - 1, 1},
      {kLargeSize - 100, 4096},
      {kLargeSize, 10},
      {kLargeSize + kMiB, 10},
  };
  return in_parallel(4, std::size(ranges), [&](size_t index) {
    return expect_range(*reader, whole, ranges[index].first, ranges[index].second);
  });
}

Result<> try_replace(const Views& views) {
  for (const char* version : {"first", "again", "a longer one", "short"}) {
    DSEC_CHECK(views.writer.put("replace/object", version));
    DSEC_CHECK(expect_bytes(views.observer, "replace/object", version));
  }
  return {};
}

Result<> try_delete(const Views& views) {
  const std::string key = "delete/object";
  for (const char* version : {"first", "made again"}) {
    DSEC_CHECK(views.writer.put(key, version));
    DSEC_CHECK(expect_bytes(views.observer, key, version));
    DSEC_CHECK(views.writer.remove(key));
    DSEC_CHECK(expect_missing(views.observer, key));
    DSEC_CHECK(expect_keys(views.observer, "delete/", {}));
  }
  DSEC_CHECK(views.observer.remove(key));
  return views.writer.discard_unfinished(false);
}

constexpr Behaviour kBehaviours[] = {
    {"access", "it can be reached and written", "nothing can be stored", try_access},
    {"new_names", "a name is seen at once, even after a miss",
     "a node reports an image missing that another has just imported", try_new_names},
    {"whole_objects", "an object appears whole or not at all",
     "a node can find an image missing or damaged while it is being replaced", try_whole_objects},
    {"exclusive_create", "of many writers of one name, one wins",
     "two nodes that claim one name at once can both believe they have it", try_exclusive_create},
    {"fresh_listings", "a listing is never from a cache",
     "nodes miss new images, and garbage collection can remove what is in use", try_fresh_listings},
    {"long_listings", "a long listing is complete",
     "nodes miss images, and garbage collection can remove what is in use", try_long_listings},
    {"lengths", "a length is exact once written", "whole objects are refused as damaged",
     try_lengths},
    {"ranged_reads", "any range of a large upload reads back",
     "sandboxes cannot read their images on demand", try_ranged_reads},
    {"replace", "a replaced object is seen at once", "nodes go on using what has been replaced",
     try_replace},
    {"delete", "a deleted object is gone at once",
     "removed images stay, and their space is not freed", try_delete},
};

}  // namespace

std::span<const Behaviour> required_behaviours() { return kBehaviours; }

}  // namespace dsec::store
