// Gives each sandbox the network that its description asks for.
#pragma once

#include "network/recording_store.h"
#include "node/network/private_networks.h"
#include "node/network/uplinks.h"
#include "node/sandbox.h"

namespace dsec {

class Networks {
 public:
  using Witness = std::function<void(const SandboxPtr&, const network::Incident&)>;

  // With no store in the options, recordings are kept in the state directory.
  static Result<std::shared_ptr<Networks>> open(const std::string& state_directory,
                                                UplinkOptions options, Backend& backend);
  // With no server running.
  static void forget_secrets(const std::string& state_directory);
  Networks(Fd folder, UplinkOptions options, Backend& backend, std::unique_ptr<ObjectStore> store);

  void report_to(Witness witness) { witness_ = std::move(witness); }
  void adopt(const std::unordered_map<std::string, SandboxPtr>& live);

  Task<Result<>> check(const network::Wishes& wishes);

  // For a new sandbox, before it is stored. It completes the description.
  Task<Result<>> set_up(SandboxPtr sandbox);
  // After its rules have changed.
  Task<Result<>> refresh(SandboxPtr sandbox);
  // After a rollback, or a VM's resume. If it fails, later work is told.
  Task<> mend(SandboxPtr sandbox);
  // Puts a verifier on the private network of a VM, which is given one if it has none.
  Task<Result<>> join(SandboxPtr verifier, SandboxPtr agent);
  void tear_down(const SandboxPtr& sandbox);
  // The same for one that was never stored, and so has no findings.
  void discard(const Sandbox& sandbox);

  Task<> before_work(SandboxPtr sandbox);
  // network_unavailable if the result of work that began then is not to be trusted.
  Task<Result<>> vouch_for(SandboxPtr sandbox, Deadline began, bool failed);
  // Passes on what the gateway has seen of it.
  Task<> flush(SandboxPtr sandbox);

  Task<Result<std::vector<network::RecordingSummary>>> recordings();
  Task<Result<>> remove_recording(std::string name);

  Uplinks& uplinks() { return uplinks_; }

 private:
  // What is known of a sandbox that has a link.
  struct Member {
    std::string furnished;  // Stands for what its agent was last given.
    std::weak_ptr<Instance> furnished_in;
    std::optional<Error> problem;  // Why its link is not as it should be.
  };

  Task<> restore(std::vector<SandboxPtr> sandboxes);
  Result<> take_place(Sandbox& sandbox);
  network::Grant grant_for(const Sandbox& sandbox, network::Grant grant) const;
  Task<Result<>> furnish(SandboxPtr sandbox, const network::Plan& plan);
  Task<network::Report> collect(SandboxPtr sandbox, bool detach);
  bool let_go(const Sandbox& sandbox);
  Task<> detach(SandboxPtr sandbox);
  Task<> drop_link(std::string id);

  Uplinks uplinks_;
  std::unique_ptr<ObjectStore> store_;
  std::set<std::string> found_recordings_;  // Only the one worker below touches it.
  Workers store_workers_{"dsec-recordings", 1};
  PrivateNetworks private_networks_;
  std::unordered_map<std::string, Member> members_;
  std::unordered_map<std::string, std::shared_ptr<Event>> detaching_;
  Event adopted_;
  Witness witness_ = [](const SandboxPtr&, const network::Incident&) {};
};

}  // namespace dsec
