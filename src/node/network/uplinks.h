// The links that the gateway should have. It is started when the first is needed, and again if it
// dies.
#pragma once

#include <unordered_map>

#include "async/event.h"
#include "backend/backend.h"
#include "network/client.h"
#include "network/plan.h"
#include "store/object_store.h"

namespace dsec {

struct UplinkOptions {
  network::NetworkPolicy policy;
  StoreAddress store;  // For recordings.
  std::string writer;
  uint16_t api_port = 0;
  uint64_t disk_reserve_bytes = 0;
};

class Uplinks {
 public:
  Uplinks(Fd folder, UplinkOptions options, Backend& backend);

  // The first call asks the node for its settings. Later ones do not wait.
  Task<> learn_settings();
  Task<Result<network::Plan>> plan(const network::Wishes& wishes);
  Task<Result<>> open_gateway();
  // Once the gateway is open. It leaves out the variables that `own_env` sets.
  protocol::Furnish furnishing(const network::Plan& plan, std::string_view folder,
                               const std::vector<std::string>& own_env) const;

  // Makes the link, or brings it up to date. Call it again for a new instance, or a resumed VM.
  Task<Result<>> connect(std::string id, std::shared_ptr<Instance> instance, network::Grant grant);
  bool has(const std::string& id) const { return links_.contains(id); }
  // A gateway that cannot be asked gives the report of a broken link.
  Task<network::Report> collect(std::string id, bool detach);

  // At start-up: adopt() each stored link, then take_over().
  void adopt(std::string id, std::shared_ptr<Instance> instance, network::Grant grant);
  Task<> take_over();
  // Waits, but not for long, while links are being restored.
  Task<> until_restored();

  int folder() const { return folder_.get(); }
  Workers& workers() { return workers_; }

 private:
  struct Uplink {
    network::Attach request;
    std::shared_ptr<Instance> instance;
    bool needs_wire = true;
    std::shared_ptr<Event> attaching;
  };
  using UplinkPtr = std::shared_ptr<Uplink>;

  Task<> restore();
  Task<> watch_gateway();
  Task<Result<>> attach(UplinkPtr link);
  Task<Result<>> send_link(Uplink& link);
  Task<Result<Fd>> open_wire(std::shared_ptr<Instance> instance);

  Fd folder_;
  UplinkOptions options_;
  network::GatewayClient gateway_;
  Workers workers_{"dsec-network", 4};
  std::shared_ptr<Event> surveyed_;
  network::Survey survey_;
  network::KnownSecrets secrets_;
  std::shared_ptr<Event> opening_;
  bool watching_ = false;
  Event restored_;
  std::unordered_map<std::string, UplinkPtr> links_;
};

// An error if the platform, by that report, may have brought about what work that began then did.
Result<> check_report(const network::Report& report, Deadline began, bool failed);

}  // namespace dsec
