// The table of sandboxes, and the one place where their states change.
#pragma once

#include <map>
#include <unordered_map>

#include "node/admission.h"
#include "node/images.h"
#include "node/stacks.h"
#include "node/state_store.h"

namespace dsec {

struct CreateRequest {
  Description description;  // Without what the image and the clock supply.
  std::string job;
  std::string key;
  Duration wait{};
};

// How long stopped sandboxes, their keys and their steps are remembered.
struct HistoryPolicy {
  int64_t retention_s = 7 * 86400;
  uint64_t max_bytes = 16 * kGiB;
};

struct Created {
  SandboxPtr sandbox;
  bool existed = false;
};

class Sandboxes {
 public:
  using Table = std::unordered_map<std::string, SandboxPtr>;

  Sandboxes(const std::string& node_name, StateStore& store, Backend& backend, Images& images,
            Stacks& stacks, Admission& admission);

  // At start-up: takes over what is alive, records what is not, and frees what is half-made.
  Result<> adopt();

  Task<Result<Created>> create(const CreateRequest& request, const Abandoned& abandoned);

  // A live one, or one that has stopped and is still remembered.
  Task<Result<SandboxPtr>> find(const std::string& id);
  Task<Result<std::vector<Record>>> list(const ListFilter& filter);
  const Table& live() const { return live_; }

  // Does nothing to one that has stopped.
  Task<Result<>> stop(SandboxPtr sandbox, StopReason reason);
  Task<Result<>> stop_job(const std::string& job);

  // Nothing watches an idle sandbox, so its death is noticed here, or when it is next used.
  Task<> check_alive(SandboxPtr sandbox);

  // Stops idle sandboxes and forgets old ones, for as long as the loop runs.
  Task<> keep_house(HistoryPolicy history);

 private:
  Task<Result<SandboxPtr>> start(const CreateRequest& request, const Abandoned& abandoned);
  SandboxPtr from_record(Record record) const;
  Task<> stop_idle();

  std::string id_suffix_;
  StateStore& store_;
  Backend& backend_;
  Images& images_;
  Stacks& stacks_;
  Admission& admission_;
  Table live_;
  // For each create in flight, by job: whether the job has been deleted meanwhile.
  std::multimap<std::string, bool> starting_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Event>> keys_in_flight_;
};

}  // namespace dsec
