// One VM: its folder, and while it runs a monitor in a container of its own.
#pragma once

#include "async/workers.h"
#include "backend/agent_link.h"
#include "backend/container/container_backend.h"
#include "backend/vm/line.h"
#include "backend/vm/monitor.h"

namespace dsec::vm {

// What all VMs of a node share.
struct Host {
  Containers& containers;
  std::unique_ptr<Hypervisor> hypervisor;
  std::string live_path;
  Fd live;
  std::string boot_id;
  uint64_t disk_reserve_bytes = 0;
  Workers workers{"dsec-vm", std::clamp(std::thread::hardware_concurrency(), 4U, 32U)};
};

struct WrittenPages;

class Vm final : public Instance, public Machine, public std::enable_shared_from_this<Vm> {
 public:
  // It has an empty folder. Whatever follows, it must be destroyed.
  static Result<std::shared_ptr<Vm>> make(Host& host);
  // Null if the handle is not a VM's, or that VM is gone.
  static std::shared_ptr<Vm> adopt(Host& host, std::string_view handle);
  Vm(Host& host, std::string name, Fd folder)
      : name(std::move(name)), host_(host), folder_(std::move(folder)) {}

  int folder() const { return folder_.get(); }

  // Blocks. Takes the files of a saved VM, and its hardware.
  Result<> inherit(int saved);

  // Runs it: from the files that it has inherited, or else from its kernel or firmware.
  Task<Result<>> start(const InstanceSpec& spec, const KernelFiles* kernel = nullptr);
  Task<bool> until_greeted(Deadline deadline) { return line_->until_greeted(deadline); }
  // Leaves its disk whole, for another VM to take.
  Task<Result<>> stop_for_good() { return stand_still(); }
  Task<> destroy();

  // One request to the guest or its agent, and its answer.
  template <class Answer>
  Task<Result<Answer>> call(protocol::Service service, std::string request, Duration patience) {
    DSEC_CO_TRY(socket, open_stream(service));
    AgentLink link(std::move(socket));
    DSEC_CO_CHECK(co_await link.send(request));
    co_return co_await link.expect<Answer>(after(patience));
  }

  // The end of its console, and what its monitor has said.
  std::string last_words() const;

  std::string handle() const override;
  Result<Fd> connect() const override;
  bool alive() const override { return fate_ == Fate::alive; }
  // What the host's limit kills is the monitor.
  bool has_hit_memory_limit() const override { return true; }
  std::string reader_name() const override { return name; }
  bool has_processes() const override { return true; }
  Result<> freeze(Duration) const override;
  void thaw() const override {}
  Result<FrozenFiles> open_files() const override;
  uint64_t reclaim(const std::atomic<bool>& cancelled) const override;
  Result<Fd> listen_inside(uint16_t port) const override;
  Result<Fd> socket_inside(int family) const override;
  Result<Fd> open_network() const override;
  void kill_work() const override;
  uint64_t cpu_used_us() const override;
  std::optional<uint64_t> measure_disk() const override;
  std::shared_ptr<const Resources> resources() const override {
    return jail_ ? jail_->resources() : nullptr;
  }
  Machine* machine() override { return this; }

  bool is_emulated() const override { return !hardware.kvm; }
  bool has_agent() const override { return hardware.has_agent; }
  Fate fate() const override { return fate_; }
  Task<Fate> diagnose() override;
  bool is_suspended() const override { return !jail_; }
  uint64_t suspended_bytes() const override;
  Task<Result<>> suspend() override;
  Task<Result<>> resume(const InstanceSpec& spec) override { return start(spec); }
  Task<Result<uint64_t>> save(int folder) override;
  Task<Result<>> freeze_work(bool frozen) override;
  Task<Result<>> end_work(Duration patience) override;
  Task<Result<image::OpenRoot>> open_changes(int scratch) override;
  Task<Result<Fd>> connect_network() override;
  Task<Result<Fd>> connect_port(uint16_t port, Deadline deadline) override;
  Result<ConsoleText> read_console(uint64_t offset) const override;
  Result<> write_console(std::string_view bytes) const override;
  Task<Result<std::string>> screenshot() override;
  Task<Result<>> press(const std::vector<Chord>& chords) override;
  Task<Result<>> point(uint32_t x, uint32_t y, Button button, Gesture gesture) override;
  Task<Result<Fd>> open_vnc() override;

  const std::string name;
  Hardware hardware;

 private:
  using Job = std::function<Result<>()>;

  Task<Result<>> blocking(const Job& job);
  Result<Fd> open_stream(protocol::Service service, uint16_t port = 0) const;
  Result<> check_room(uint64_t bytes) const;
  Result<> write_memory(const WrittenPages& pages, int target) const;
  Result<> make_lines() const;
  Result<> open_line();
  Result<> watch(const std::shared_ptr<Instance>& jail);
  Task<Result<>> launch(const InstanceSpec& spec, const KernelFiles* kernel);
  Task<> end_monitor();
  Task<> catch_up();
  void end(Fate fate);
  Result<std::shared_ptr<Monitor>> running() const;
  Task<Result<>> stand_still();
  Task<Result<>> go_on();
  Task<Result<>> write_state(int target);
  Result<> write_record(const std::string& jail) const;
  void trim_console() const;

  Host& host_;
  Fd folder_;
  std::shared_ptr<Instance> jail_;
  std::shared_ptr<Monitor> monitor_;
  std::shared_ptr<Line> line_;
  std::shared_ptr<Event> catching_up_;
  Fate fate_ = Fate::alive;
  unsigned blocking_ = 0;                  // Jobs that may be making files in its folder.
  std::atomic<uint64_t> freed_bytes_ = 0;  // What its process had.
};

}  // namespace dsec::vm
