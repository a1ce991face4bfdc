#include "cache/fetcher.h"

#include <algorithm>
#include <numeric>

#include "image/stored_layers.h"

namespace dsec::cache {
namespace {

constexpr uint64_t kLongestFetch = 4 * kMiB / kChunkBytes;

// The kernel reads again what failed, and a program has many files. They must not all take long.
constexpr Duration kPatienceWhileDown = 2s;

// A store that answers with the wrong thing will not come round by itself.
constexpr int kAttemptsOnDamage = 3;

Failure damaged(const Layer& layer, std::string_view how) {
  return Failure(Error{Code::store_unavailable,
                       cat("layer ", layer.digest, " in the store is ", how,
                           "; import its image again to repair it"),
                       Executed::no, EBADMSG});
}

}  // namespace

struct Fetcher::Reading {
  LayerPtr layer;
  Run run;
  Answer answer;
  std::string bytes;  // Empty until it has some, since thousands may wait.
  TroubleLog::WaitPlace wait;
  Duration patience{};
  size_t missing = 0;
  bool ended = false;
  std::string last_error;
  Deadline asked_at = Clock::now();
};

void Fetcher::configure(const Policy& policy) {
  const Lock lock(mutex_);
  patience_ = std::chrono::milliseconds(policy.patience_ms);
  fetch_chunks_ = std::clamp<uint64_t>(policy.fetch_bytes / kChunkBytes, 1, kLongestFetch);
}

Run Fetcher::widened(const CachedLayer& layer, Run run) const {
  const uint64_t unit = fetch_chunks_;
  return {run.first / unit * unit,
          std::min((run.end + unit - 1) / unit * unit, layer.chunk_count())};
}

void Fetcher::read(const LayerPtr& layer, Run run, uint32_t pid, Answer answer) {
  const auto reading = std::make_shared<Reading>(layer, run, std::move(answer));
  std::vector<uint64_t> missing(run.size());
  std::iota(missing.begin(), missing.end(), run.first);
  while (true) {
    if (std::ranges::any_of(missing, [&](uint64_t chunk) { return layer->has(chunk); })) {
      reading->bytes.resize(layer->bytes_in(run));
      layer->read(missing, run.first, reading->bytes);
    }
    if (missing.empty()) {
      reading->answer(reading->bytes);
      return;
    }
    Reader reader = reader_with(pid);
    // A fetch writes before it drops its claim, so under the lock a chunk is in one or in neither.
    const Lock lock(mutex_);
    if (std::ranges::none_of(missing, [&](uint64_t chunk) { return layer->is_written(chunk); })) {
      wait_for(reading, std::move(reader), missing);
      return;
    }
  }
}

void Fetcher::wait_for(const ReadingPtr& reading, Reader reader,
                       const std::vector<uint64_t>& missing) {
  const CachedLayer& layer = *reading->layer;
  const Deadline now = Clock::now();
  const bool down = now < down_until_.load();
  const std::string turn = reader.sandbox.empty() ? layer.layer.digest : reader.sandbox;
  reading->patience = down ? std::min(kPatienceWhileDown, patience_) : patience_;
  reading->missing = missing.size();
  reading->wait = trouble_.begin_wait(layer.id, std::move(reader), now);
  waiting_.push_back(reading);

  std::vector<uint64_t> wanted;
  const Run around = widened(layer, {missing.front(), missing.back() + 1});
  for (uint64_t chunk = around.first; chunk < around.end; ++chunk) {
    const auto found = claims_.find({layer.id, chunk});
    const bool claimed = found != claims_.end();
    // An earlier fetch may be stuck on a dead connection, though the store is back.
    if (std::ranges::binary_search(missing, chunk) ? !claimed || down || found->second.stuck
                                                   : !claimed && !layer.has(chunk)) {
      wanted.push_back(chunk);
    }
  }
  for (const uint64_t chunk : missing) {
    Claim& claim = claims_[{layer.id, chunk}];
    claim.readings.push_back(reading);
    if (claim.begun) {
      trouble_.note_fetch(reading->wait, false, now);
    }
  }
  for (const Fetch& fetch : claim(reading->layer, wanted)) {
    urgent_.submit(turn, [this, fetch] {
      // After an outage the queue is full of what nobody waits for any more.
      if (Clock::now() < down_until_.load() && !still_wanted(fetch, {}, Deadline::min())) {
        return;
      }
      std::ignore = run_fetch(fetch);
    });
  }
}

std::vector<Fetcher::Fetch> Fetcher::claim(const LayerPtr& layer,
                                           const std::vector<uint64_t>& chunks) {
  std::vector<Fetch> fetches;
  for (const Run run : runs_of(chunks, kLongestFetch)) {
    fetches.push_back({++fetches_, layer, run});
    for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
      Claim& claim = claims_[{layer->id, chunk}];
      claim.fetch = fetches_;
      claim.stuck = false;
    }
  }
  return fetches;
}

void Fetcher::fetch_soon(const LayerPtr& layer, Run run, Urgency urgency) {
  (urgency == Urgency::stream ? urgent_ : bulk_).submit(layer->layer.digest, [this, layer, run] {
    if (Clock::now() >= down_until_.load()) {
      std::ignore = fetch_now(layer, run);
    }
  });
}

// Chunks are claimed only now, so a read never waits for a fetch that is still in a queue.
Result<uint64_t> Fetcher::fetch_now(const LayerPtr& layer, Run run) {
  run = widened(*layer, run);
  uint64_t bytes = 0;
  while (true) {
    Lock lock(mutex_);
    const auto is_wanted = [&](uint64_t chunk) {
      return !layer->has(chunk) && !claims_.contains({layer->id, chunk});
    };
    while (run.first < run.end && !is_wanted(run.first)) {
      ++run.first;
    }
    std::vector<uint64_t> chunks;
    while (run.first < run.end && is_wanted(run.first) && chunks.size() < kLongestFetch) {
      chunks.push_back(run.first++);
    }
    if (chunks.empty()) {
      return bytes;
    }
    const Fetch fetch = claim(layer, chunks).front();
    lock.unlock();
    DSEC_CHECK(run_fetch(fetch));
    bytes += layer->bytes_in(fetch.run);
  }
}

void Fetcher::begin(const Fetch& fetch) {
  const Lock lock(mutex_);
  for (auto claim = claims_.lower_bound({fetch.layer->id, fetch.run.first});
       claim != claims_.end() && claim->first < std::pair(fetch.layer->id, fetch.run.end);
       ++claim) {
    claim->second.begun = true;
    for (const ReadingPtr& reading : claim->second.readings) {
      if (!reading->ended) {
        trouble_.note_fetch(reading->wait, false, Clock::now());
      }
    }
  }
}

void Fetcher::note_stuck(const Fetch& fetch) {
  const Lock lock(mutex_);
  for (uint64_t chunk = fetch.run.first; chunk < fetch.run.end; ++chunk) {
    const auto claim = claims_.find({fetch.layer->id, chunk});
    if (claim != claims_.end() && claim->second.fetch == fetch.number) {
      claim->second.stuck = true;
    }
  }
}

Result<> Fetcher::run_fetch(Fetch fetch) {
  begin(fetch);
  for (int attempts = 1;; ++attempts) {
    const Deadline began = Clock::now();
    auto done = attempt(fetch);
    if (done) {
      return done;
    }
    const bool hopeless = done.error().os_error == EBADMSG && attempts >= kAttemptsOnDamage;
    if (hopeless) {
      // The mark comes before the failure, so that an import that follows sees it. It is a write,
      // which may take far longer than a read.
      note_stuck(fetch);
      image::mark_damaged(*origin_.store(), fetch.layer->layer);
    }
    const auto rest = still_wanted(fetch, done.error(), hopeless ? began : Deadline::min());
    if (!rest) {
      return done;
    }
    fetch.run = *rest;
    std::this_thread::sleep_for(std::min(attempts * attempts * 25ms, 500ms));
  }
}

// Whatever is right is used, so a bad chunk fails only the reads that need it.
Result<> Fetcher::attempt(const Fetch& fetch) {
  CachedLayer& layer = *fetch.layer;
  const Run run = fetch.run;
  std::string buffer(layer.bytes_in(run), '\0');
  const auto count = origin_.read(layer.layer, run.first * kChunkBytes, buffer);
  if (!count) {
    return count.error().code == Code::not_found ? damaged(layer.layer, "missing")
                                                 : Failure(count.error());
  }
  const std::string_view bytes = buffer;
  std::vector<uint64_t> right;
  for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
    if (layer.index.matches(chunk, bytes.substr((chunk - run.first) * kChunkBytes, kChunkBytes))) {
      right.push_back(chunk);
    }
  }
  for (const Run part : runs_of(right, kLongestFetch)) {
    const auto piece = bytes.substr((part.first - run.first) * kChunkBytes, layer.bytes_in(part));
    shelf_.keep(layer, part.first, piece);  // With a full disk, reads go on from memory.
    deliver(layer, part, piece);
  }
  if (right.size() == run.size()) {
    return {};
  }
  origin_.reopen(layer.layer);
  return damaged(layer.layer, *count < buffer.size() ? "truncated" : "corrupt");
}

void Fetcher::deliver(const CachedLayer& layer, Run run, std::string_view bytes) {
  std::vector<ReadingPtr> complete;
  Lock lock(mutex_);
  down_until_ = Deadline();
  trouble_.note_received(bytes.size(), Clock::now());
  for (uint64_t chunk = run.first; chunk < run.end; ++chunk) {
    const auto claim = claims_.extract({layer.id, chunk});
    if (claim.empty()) {
      continue;
    }
    for (const ReadingPtr& reading : claim.mapped().readings) {
      if (reading->ended) {
        continue;
      }
      reading->bytes.resize(layer.bytes_in(reading->run));
      bytes.copy(&reading->bytes[(chunk - reading->run.first) * kChunkBytes], kChunkBytes,
                 (chunk - run.first) * kChunkBytes);
      if (--reading->missing == 0) {
        reading->ended = true;
        complete.push_back(reading);
      }
    }
  }
  lock.unlock();
  for (const ReadingPtr& reading : complete) {
    finish(*reading, reading->bytes);
  }
}

// Drops the fetch's claims on chunks that nobody waits for, and gives the span of the rest.
// Readers from before `hopeless_since` fail. For a later one, the store may have been repaired.
std::optional<Run> Fetcher::still_wanted(const Fetch& fetch, const Error& error,
                                         Deadline hopeless_since) {
  std::optional<Run> rest;
  std::vector<ReadingPtr> failed;
  Lock lock(mutex_);
  for (uint64_t chunk = fetch.run.first; chunk < fetch.run.end; ++chunk) {
    const auto claim = claims_.find({fetch.layer->id, chunk});
    if (claim == claims_.end() || claim->second.fetch != fetch.number) {
      continue;
    }
    std::erase_if(claim->second.readings, [&](const ReadingPtr& reading) {
      if (!reading->ended && !error.message.empty()) {
        reading->last_error = error.message;
        trouble_.note_fetch(reading->wait, true, Clock::now());
      }
      if (reading->asked_at <= hopeless_since && !std::exchange(reading->ended, true)) {
        failed.push_back(reading);
      }
      return reading->ended;
    });
    if (claim->second.readings.empty()) {
      claims_.erase(claim);
    } else {
      rest = Run{rest ? rest->first : chunk, chunk + 1};
    }
  }
  lock.unlock();
  for (const ReadingPtr& reading : failed) {
    finish(*reading, Failure(error));
  }
  return rest;
}

void Fetcher::expire() {
  std::vector<std::pair<ReadingPtr, std::string>> late;
  Lock lock(mutex_);
  const Deadline now = Clock::now();
  waiting_.remove_if([&](const ReadingPtr& reading) {
    if (!reading->ended && trouble_.review(reading->wait, now) >= reading->patience) {
      reading->ended = true;
      origin_.distrust(reading->layer->layer);
      late.emplace_back(reading, reading->last_error);
      down_until_ = now + std::max<Duration>(patience_, 2 * kPatienceWhileDown);
    }
    return reading->ended;
  });
  // The first read that works ends the outage, but frees none of the fetches that it caught.
  if (!late.empty()) {
    for (auto& [chunk, claim] : claims_) {
      claim.stuck = true;
    }
  }
  lock.unlock();
  for (const auto& [reading, error] : late) {
    finish(*reading, fail(Code::store_unavailable,
                          error.empty() ? "the store does not answer" : error.c_str()));
  }
}

void Fetcher::finish(Reading& reading, const Result<std::string_view>& result) {
  trouble_.end_wait(reading.wait, Clock::now());
  reading.answer(result);
  reading.bytes = std::string();
}

}  // namespace dsec::cache
