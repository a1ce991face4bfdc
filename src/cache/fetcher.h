// Answers reads from the disk or the store: checked, retried, and fetched once for many readers.
#pragma once

#include <list>

#include "cache/fair_workers.h"
#include "cache/origin.h"
#include "cache/shelf.h"
#include "cache/trouble_log.h"

namespace dsec::cache {

// Any thread may call any method.
class Fetcher {
 public:
  // Gets all the bytes of the run, or an error. Called once, from any thread.
  using Answer = std::function<void(const Result<std::string_view>&)>;

  Fetcher(Shelf& shelf, Origin& origin, TroubleLog& trouble)
      : shelf_(shelf), origin_(origin), trouble_(trouble) {}

  void configure(const Policy& policy);

  // Never waits for the store.
  void read(const LayerPtr& layer, Run run, uint32_t pid, Answer answer);

  // For what nobody waits for yet. Reads that follow a stream do not queue behind a prefetch.
  enum class Urgency { stream, prefetch };
  void fetch_soon(const LayerPtr& layer, Run run, Urgency urgency);

  // Fetches what is missing and not being fetched, on this thread. Gives how many bytes.
  Result<uint64_t> fetch_now(const LayerPtr& layer, Run run);

  // Fails the reads that are too late, even if their fetch is stuck in the kernel.
  void expire();

 private:
  struct Reading;
  using ReadingPtr = std::shared_ptr<Reading>;
  using Lock = std::unique_lock<std::mutex>;

  // A chunk that is being fetched, and who waits for it.
  struct Claim {
    uint64_t fetch = 0;
    bool begun = false;
    bool stuck = false;  // Its fetch may never end, so the next reader starts another.
    std::vector<ReadingPtr> readings;
  };

  struct Fetch {
    uint64_t number;
    LayerPtr layer;
    Run run;
  };

  Run widened(const CachedLayer& layer, Run run) const;
  void wait_for(const ReadingPtr& reading, Reader reader, const std::vector<uint64_t>& missing);
  std::vector<Fetch> claim(const LayerPtr& layer, const std::vector<uint64_t>& chunks);
  void begin(const Fetch& fetch);
  void note_stuck(const Fetch& fetch);
  Result<> run_fetch(Fetch fetch);
  Result<> attempt(const Fetch& fetch);
  void deliver(const CachedLayer& layer, Run run, std::string_view bytes);
  std::optional<Run> still_wanted(const Fetch& fetch, const Error& error, Deadline hopeless_since);
  void finish(Reading& reading, const Result<std::string_view>& result);

  Shelf& shelf_;
  Origin& origin_;
  TroubleLog& trouble_;
  std::mutex mutex_;
  Duration patience_{};
  std::atomic<uint64_t> fetch_chunks_ = 1;
  uint64_t fetches_ = 0;
  // Until then the store counts as down: a read ran out of patience, and none has worked since.
  std::atomic<Deadline> down_until_;
  std::map<std::pair<LayerId, uint64_t>, Claim> claims_;
  std::list<ReadingPtr> waiting_;
  FairWorkers urgent_{"dsec-fetch", 48};
  FairWorkers bulk_{"dsec-prefetch", 16};
};

}  // namespace dsec::cache
