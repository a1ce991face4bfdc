// The server's side of the cache process.
#pragma once

#include "cache/messages.h"
#include "image/meter.h"
#include "os/mapping.h"

namespace dsec::cache {

// One instance of the process. Any thread may call any method.
class Client {
 public:
  // Joins the process that an earlier server left, or starts one in the given cgroups.
  static Result<std::shared_ptr<Client>> open(const std::string& state_directory,
                                              const Configure& settings,
                                              std::span<const Fd> cgroups);

  static bool is_running(const std::string& state_directory);

  // Before the node is shut down: has it save what it has learned, and remove the node's holds.
  // Gives whether they are gone.
  static bool wind_up(const std::string& state_directory);

  Client(Fd folder, std::string instance, std::vector<Fd> fds, Mapping pulse);

  // These do not block.
  const std::string& instance() const { return instance_; }
  int layer_files() const { return fds_[kLayerFiles].get(); }
  const Pulse& pulse() const { return *reinterpret_cast<const Pulse*>(pulse_.data()); }
  bool alive() const;

  // These do.
  Result<> open_layers(const std::vector<Layer>& layers) const;
  Result<Warmed> warm(const std::vector<Layer>& layers, bool all, image::Meter& meter) const;
  Result<Trouble> ask(const Ask& request) const;
  Result<Status> tidy(const Tidy& request) const;
  Result<Status> describe(const std::vector<Layer>& layers) const;

 private:
  Fd folder_;
  std::string instance_;
  std::vector<Fd> fds_;
  Mapping pulse_;
};

}  // namespace dsec::cache
