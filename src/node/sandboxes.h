// The table of sandboxes, and the one place where their states change.
#pragma once

#include <map>
#include <unordered_map>

#include "node/accounts.h"
#include "node/admission.h"
#include "node/images.h"
#include "node/journal.h"
#include "node/stacks.h"

namespace dsec {

class Networks;

struct CreateRequest {
  Description description;  // Without what the image and the clock supply.
  std::string job;
  std::string key;
  Duration wait{};
  std::string secret;         // The caller's API key, unless it is the server's own.
  bool may_queue = true;      // For room. In a cluster another node may have some.
  bool only_resumes = false;  // It stands for whatever durable rollout the key names.
};

struct Created {
  SandboxPtr sandbox;
  bool existed = false;
};

// What a cluster adds for durable sandboxes.
class Durability {
 public:
  virtual ~Durability() = default;
  // For a key whose sandbox is not on this node, or was cut off.
  virtual Task<Result<Created>> establish(const CreateRequest& request) = 0;
  virtual void stopped(const SandboxPtr& sandbox) = 0;
};

// The end of each of that node's sandboxes' ids.
std::string id_suffix_of(std::string_view node_name);

class Sandboxes {
 public:
  using Table = std::unordered_map<std::string, SandboxPtr>;

  Sandboxes(const std::string& node_name, StateStore& store, Journal& journal, Backend& backend,
            Images& images, Stacks& stacks, Admission& admission, Networks& networks,
            Accounts& accounts);

  void make_durable_with(Durability& durability) { durability_ = &durability; }

  // At start-up: takes over what is alive, records what is not, and frees what is half-made.
  Result<> adopt();

  Task<Result<Created>> create(const CreateRequest& request, const Abandoned& abandoned);

  // A create that heeds no key.
  Task<Result<SandboxPtr>> start(const CreateRequest& request, const Abandoned& abandoned);

  // Stops what `making` gives, if its job was deleted or call_off_starts() called meanwhile.
  Task<Result<SandboxPtr>> unless_called_off(std::string job, Task<Result<SandboxPtr>> making);
  void call_off_starts(StopReason reason);

  // Gives it an id and a stack. `references` are the image and the layers.
  Task<Result<SandboxPtr>> plan(const CreateRequest& request,
                                const std::vector<std::string>& references, Deadline deadline);
  // The other parts of a create. A launched sandbox runs, and must then be enrolled or discarded.
  Task<Result<>> launch(SandboxPtr sandbox, Deadline deadline, const Abandoned& abandoned);
  Task<Result<>> enrol(const std::vector<SandboxPtr>& sandboxes,
                       const Heritage* heritage = nullptr);
  void discard(Sandbox& sandbox);
  // For one that has been stored by other means.
  void list_as_live(const SandboxPtr& sandbox);
  // The same seed gives the same id.
  std::string id_from(std::string_view seed) const;

  // Starts one that is never stored or listed. It lives until it is stopped, or `agent` is.
  Task<Result<>> launch_verifier(SandboxPtr verifier, SandboxPtr agent, bool join_network,
                                 Deadline deadline);
  // By the id of the agent's sandbox.
  const std::multimap<std::string, SandboxPtr>& verifiers() const { return verifiers_; }

  // Gives it a new instance on that stack, and ends the old one.
  Task<Result<>> relaunch(SandboxPtr sandbox, StackPtr stack);

  // A live one, or one that has stopped and is still remembered.
  Task<Result<SandboxPtr>> find(const std::string& id);
  static Failure no_such_sandbox(std::string_view id);
  Task<Result<std::vector<Record>>> list(const ListFilter& filter);
  const Table& live() const { return live_; }
  Accounts& accounts() { return accounts_; }
  Networks& networks() { return networks_; }
  std::vector<SandboxPtr> members_of(const std::string& job) const;

  // Called as a sandbox stops, while it has its instance. What it gives, if anything, is awaited
  // before the teardown.
  using Farewell = std::function<Admission::LastLook(const SandboxPtr&)>;
  void look_last_with(Farewell farewell) { farewell_ = std::move(farewell); }

  // Does nothing to one that has stopped.
  Task<Result<>> stop(SandboxPtr sandbox, StopReason reason);
  Task<Result<>> stop_job(const std::string& job, StopReason reason);

  // Nothing watches an idle sandbox, so its death is noticed here, or when it is next used.
  Task<> check_alive(SandboxPtr sandbox);

  // For one whose agent has failed. That is a loss, unless a VM's guest brought it about.
  Task<> give_up(SandboxPtr sandbox);

  // Starts the process of a VM that has been written to disk.
  Task<Result<>> resume_machine(SandboxPtr sandbox);

 private:
  InstanceSpec specify(const Description& description, const StackPtr& stack) const;
  SandboxPtr from_record(Record record) const;
  Task<Result<std::shared_ptr<Instance>>> start_instance(const Description& description,
                                                         StackPtr stack,
                                                         std::shared_ptr<Instance> network_of = {});
  Task<Result<SandboxPtr>> make(const CreateRequest& request, const Abandoned& abandoned);
  void stop_verifier(SandboxPtr verifier, StopReason reason);
  Result<> take_over(const SandboxPtr& sandbox);

  std::string id_suffix_;
  StateStore& store_;
  Journal& journal_;
  Backend& backend_;
  Images& images_;
  Stacks& stacks_;
  Admission& admission_;
  Networks& networks_;
  Accounts& accounts_;
  Durability* durability_ = nullptr;
  Farewell farewell_ = [](const SandboxPtr&) { return nullptr; };
  Table live_;
  std::multimap<std::string, SandboxPtr> verifiers_;
  // For each create in flight, by job: why it has been called off, if it has.
  std::multimap<std::string, StopReason> starting_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Event>> keys_in_flight_;
};

}  // namespace dsec
