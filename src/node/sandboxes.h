// The table of sandboxes, and the one place where their states change.
#pragma once

#include <map>
#include <unordered_map>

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
};

struct Created {
  SandboxPtr sandbox;
  bool existed = false;
};

class Sandboxes {
 public:
  using Table = std::unordered_map<std::string, SandboxPtr>;

  Sandboxes(const std::string& node_name, StateStore& store, Journal& journal, Backend& backend,
            Images& images, Stacks& stacks, Admission& admission, Networks& networks);

  // At start-up: takes over what is alive, records what is not, and frees what is half-made.
  Result<> adopt();

  Task<Result<Created>> create(const CreateRequest& request, const Abandoned& abandoned);

  // The parts of a create. A launched sandbox runs, and must then be enrolled or discarded.
  Task<Result<>> launch(SandboxPtr sandbox, Deadline deadline, const Abandoned& abandoned);
  Task<Result<>> enrol(const std::vector<SandboxPtr>& sandboxes,
                       const Heritage* heritage = nullptr);
  void discard(Sandbox& sandbox);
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
  Task<Result<std::vector<Record>>> list(const ListFilter& filter);
  const Table& live() const { return live_; }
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
  Task<Result<SandboxPtr>> start(const CreateRequest& request, const Abandoned& abandoned);
  InstanceSpec specify(const Description& description, const StackPtr& stack) const;
  SandboxPtr from_record(Record record) const;
  Task<Result<std::shared_ptr<Instance>>> start_instance(const Description& description,
                                                         StackPtr stack,
                                                         std::shared_ptr<Instance> network_of = {});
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
  Farewell farewell_ = [](const SandboxPtr&) { return nullptr; };
  Table live_;
  std::multimap<std::string, SandboxPtr> verifiers_;
  // For each create in flight, by job: whether the job has been deleted meanwhile.
  std::multimap<std::string, bool> starting_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Event>> keys_in_flight_;
};

}  // namespace dsec
