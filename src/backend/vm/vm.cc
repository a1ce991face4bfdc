// A VM's life: its start, its adoption and its end.
#include "backend/vm/vm.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "backend/container/container.h"
#include "backend/vm/folder_files.h"
#include "base/crypto.h"
#include "base/log.h"
#include "os/tree.h"

namespace dsec::vm {
namespace {

constexpr std::string_view kHandleFormat = "vm-1";
const std::string kRecordFile = "record";

// Stored in wire form.
struct Record {
  Hardware hardware;
  std::string jail;  // Its handle. Empty: the VM is suspended.
  DSEC_WIRE(hardware, jail)
};

// The guest's memory is bounded by its size. The rest is for the monitor, above all for the code
// that emulation translates.
InstanceSpec jail_for(const Hardware& hardware, const InstanceSpec& spec) {
  const uint64_t writable = hardware.memory_bytes + hardware.pmem_bytes;
  return {.layers = hardware.chain.empty() ? std::vector<std::string>() : spec.layers,
          .workdir = "/",
          .user = "65534:65534",
          .limits = {writable + writable / 64 + 512 * kMiB, hardware.cpus + 0.25,
                     hardware.disk_bytes + kGiB, 128 + hardware.cpus},
          .qos = spec.qos,
          .shielded = spec.shielded};
}

Failure not_for_vms(std::string_view what) {
  return fail(Code::invalid_request, "a VM cannot ", what, "; use a container for that");
}

}  // namespace

std::vector<uint64_t> pmem_offsets(std::span<const LayerFile> layers) {
  constexpr uint64_t kAlignment = 2 * kMiB;
  // The guest looks for a partition table in the first bytes, so no layer has those.
  std::vector<uint64_t> offsets = {kAlignment};
  for (const LayerFile& layer : layers) {
    offsets.push_back((offsets.back() + layer.size_bytes + kAlignment - 1) / kAlignment *
                      kAlignment);
  }
  return offsets;
}

Result<std::shared_ptr<Vm>> Vm::make(Host& host) {
  std::string name = random_hex(8);
  DSEC_TRY(folder, ensure_directory(host.live.get(), name, 0711));
  return std::make_shared<Vm>(host, std::move(name), std::move(folder));
}

std::string Vm::handle() const { return cat(kHandleFormat, ' ', host_.boot_id, ' ', name); }

std::shared_ptr<Vm> Vm::adopt(Host& host, std::string_view handle) {
  const auto fields = split(handle, ' ');
  if (fields.size() != 3 || fields[0] != kHandleFormat || fields[1] != host.boot_id) {
    return nullptr;
  }
  auto folder = open_directory(host.live.get(), std::string(fields[2]));
  const auto bytes = folder.and_then([](const Fd& fd) { return read_file(fd.get(), kRecordFile); });
  Record record;
  if (!bytes || !wire::decode_fields(*bytes, record)) {
    return nullptr;
  }
  auto vm = std::make_shared<Vm>(host, std::string(fields[2]), std::move(*folder));
  vm->hardware = record.hardware;
  const auto jail = record.jail.empty() ? nullptr : host.containers.adopt(record.jail);
  if (!record.jail.empty() && !jail) {
    return nullptr;
  }
  if (!vm->open_line() || (jail && !vm->watch(jail))) {
    vm->end(Fate::lost);
  } else if (jail) {
    vm->catching_up_ = std::make_shared<Event>();
    post([vm] { spawn(vm->catch_up()); });
  }
  vm->jail_ = jail;
  return vm;
}

// The last server may have died while it had the VM stopped, or missed its end.
Task<> Vm::catch_up() {
  const auto self = shared_from_this();
  const auto monitor = monitor_;
  Fate fate = Fate::lost;
  if (monitor) {
    fate = co_await monitor->check();
  }
  if (fate != Fate::alive) {
    end(fate);
  } else {
    co_await go_on();
  }
  std::exchange(catching_up_, nullptr)->set();
}

Result<> Vm::inherit(int saved) {
  DSEC_TRY(bytes, read_file(saved, file::kHardware));
  if (!wire::decode_fields(bytes, hardware)) {
    return fail(Code::internal, "a saved VM is damaged");
  }
  DSEC_CHECK(check_room(space_of(saved, file::kDisk)));
  // A template with no agent has never run.
  if (faccessat(saved, file::kDevices.c_str(), F_OK, 0) == 0) {
    DSEC_CHECK(link_file(saved, folder(), file::kMemory));
    DSEC_CHECK(link_file(saved, folder(), file::kDevices));
    DSEC_CHECK(copy_file(saved, folder(), file::kConsole, kSharedMode));
  }
  if (hardware.disk_bytes > 0) {
    DSEC_CHECK(copy_file(saved, folder(), file::kDisk, kSharedMode));
  }
  return {};
}

Task<Result<>> Vm::blocking(const Job& job) {
  ++blocking_;
  auto done = co_await host_.workers.run(job);
  --blocking_;
  co_return done;
}

Result<> Vm::check_room(uint64_t bytes) const {
  struct statvfs disk{};
  DSEC_SYS(fstatvfs(folder(), &disk), "look at the node's disk");
  if (disk.f_bavail * disk.f_frsize < bytes + host_.disk_reserve_bytes) {
    return fail(Code::no_capacity, "the VM needs ", bytes / kMiB, " MiB of disk, which would take ",
                "the node under admission.disk_reserve_mb; free some");
  }
  return {};
}

// The server's own shortage says nothing of the guest.
Result<Fd> Vm::open_stream(protocol::Service service, uint16_t port) const {
  auto stream = line_->connect(service, port);
  if (!stream && stream.error().os_error != ECONNREFUSED) {
    return fail(Code::no_capacity, stream.error().message, "; try again");
  }
  return stream;
}

Result<> Vm::make_lines() const {
  for (const std::string& fifo : {file::kToGuest, file::kFromGuest, file::kConsoleInput}) {
    DSEC_SYS(mkfifoat(folder(), fifo.c_str(), 0), "make ", fifo);
    DSEC_SYS(fchmodat(folder(), fifo.c_str(), kSharedMode, 0), "open up ", fifo);
  }
  DSEC_TRY(console, open_at(folder(), file::kConsole, O_WRONLY | O_CREAT, 0600));
  DSEC_SYS(fchmod(console.get(), kSharedMode), "open up the console");
  return {};
}

Result<> Vm::open_line() {
  DSEC_TRY(line, Line::open(folder(), [this] { end(Fate::unresponsive); }));
  line_ = std::move(line);
  return {};
}

Result<> Vm::watch(const std::shared_ptr<Instance>& jail) {
  jail_ = jail;
  const auto on_end = [weak = weak_from_this(), watched = jail.get()](Fate fate) {
    if (const auto self = weak.lock(); self && self->jail_.get() == watched) {
      self->end(fate);
    }
  };
  DSEC_TRY(monitor, host_.hypervisor->connect(folder(), on_end));
  monitor_ = std::move(monitor);
  return {};
}

Result<> Vm::write_record(const std::string& jail) const {
  return put_file(folder(), kRecordFile, wire::encode_fields(Record{hardware, jail}));
}

Task<Result<>> Vm::launch(const InstanceSpec& spec, const KernelFiles* kernel) {
  const Fd devices = open_at(folder(), file::kDevices, O_RDONLY).value_or(Fd());
  container::Fittings fittings;
  const Job prepare = [&]() -> Result<> {
    DSEC_CHECK(line_ ? ok() : make_lines());
    const auto layers = hardware.chain.empty() ? std::span(spec.files) : std::span<LayerFile>();
    DSEC_TRY(fitted, host_.hypervisor->fit({hardware, folder(), cat(host_.live_path, '/', name),
                                            layers, static_cast<bool>(devices), kernel}));
    fittings = std::move(fitted);
    fittings.family = name;
    return {};
  };
  DSEC_CO_CHECK(co_await blocking(prepare));
  if (!alive()) {
    co_return fail(Code::internal, "the VM has ended");
  }
  DSEC_CO_CHECK(line_ ? ok() : open_line());
  InstanceSpec jailed = jail_for(hardware, spec);
  jailed.env = fittings.env;
  DSEC_CO_TRY(jail, co_await host_.containers.start_fitted(jailed, fittings));
  fittings = {};
  DSEC_CO_CHECK(watch(jail));
  DSEC_CO_TRY(monitor, running());
  if (devices) {
    DSEC_CO_CHECK(co_await monitor->restore(devices.get()));
    DSEC_CO_CHECK(monitor->memory_address());
  } else if (hardware.full) {
    // With a link, its boot would wait for DHCP.
    DSEC_CO_CHECK(co_await monitor->set_link(false));
  }
  DSEC_CO_CHECK(running());
  // From here on its disk changes, so what was saved no longer fits it.
  co_return write_record(jail->handle());
}

Task<Result<>> Vm::start(const InstanceSpec& spec, const KernelFiles* kernel) {
  const auto self = shared_from_this();
  if (auto launched = co_await launch(spec, kernel); !launched) {
    if (const std::string complaint = monitor_ ? monitor_->complaint() : ""; !complaint.empty()) {
      launched.error().message += ": " + complaint;
    }
    co_await end_monitor();
    co_return fail_within(launched.error(), "start the VM");
  }
  for (const std::string& spent : {file::kDevices, file::kPageRuns}) {
    unlinkat(folder(), spent.c_str(), 0);
  }
  DSEC_CO_CHECK(co_await go_on());
  const Job free_pages = [&] { return remove_tree(folder(), file::kPages); };
  if (faccessat(folder(), file::kPages.c_str(), F_OK, 0) == 0) {
    co_await blocking(free_pages);
  }
  co_return ok();
}

Task<> Vm::end_monitor() {
  monitor_.reset();
  if (auto jail = std::exchange(jail_, nullptr)) {
    co_await host_.containers.destroy(std::move(jail));
  }
}

void Vm::end(Fate fate) {
  if (fate_ == Fate::alive) {
    fate_ = fate;
    log_info("VM ", name, " has ended", last_words());
  }
  if (line_) {
    line_->close();
  }
}

Task<> Vm::destroy() {
  const auto self = shared_from_this();
  fate_ = fate_ == Fate::alive ? Fate::lost : fate_;
  end(fate_);
  co_await end_monitor();
  while (blocking_ > 0) {
    co_await sleep_for(10ms);
  }
  const Job remove = [&] { return remove_tree(host_.live.get(), name); };
  if (const auto removed = co_await blocking(remove); !removed) {
    log_warning("VM ", name, " was not freed: ", removed.error().message);
  }
}

Task<Fate> Vm::diagnose() {
  const auto self = shared_from_this();
  const auto monitor = monitor_;
  if (monitor && (fate_ == Fate::alive || fate_ == Fate::unresponsive)) {
    const bool starved = static_cast<const container::Container&>(*jail_).is_starved();
    Fate seen = co_await monitor->check();
    seen = seen == Fate::alive && starved ? Fate::lost : seen;
    end(seen == Fate::alive ? Fate::unresponsive : seen);
    // A monitor that does not answer, or gets no CPU, explains a guest that is silent.
    fate_ = seen == Fate::alive ? fate_ : seen;
  }
  end(Fate::lost);
  co_return fate_;
}

Result<std::shared_ptr<Monitor>> Vm::running() const {
  if (fate_ != Fate::alive) {
    return fail(Code::internal, "the VM has ended");
  }
  if (!monitor_) {
    return fail(Code::no_capacity, "the VM was being paused; try again");
  }
  return monitor_;
}

Result<Fd> Vm::connect() const {
  if (!hardware.has_agent) {
    return fail(Code::invalid_request,
                "this VM has no agent, so it takes no commands and gives no ",
                "files; use its console, screen, keyboard and mouse");
  }
  if (!line_) {
    errno = ECONNREFUSED;
    return fail_errno("reach the VM");
  }
  return line_->connect(protocol::Service::agent);
}

void Vm::kill_work() const {
  if (const auto control = line_->connect(protocol::Service::control)) {
    std::ignore = write_all(control->get(), wire::encode(protocol::KillWork{}));
  }
}

Task<Result<>> Vm::end_work(Duration patience) {
  const auto self = shared_from_this();
  const std::string request = wire::encode(protocol::KillWork{});
  DSEC_CO_CHECK(co_await call<protocol::Done>(protocol::Service::control, request, patience));
  co_return ok();
}

Result<> Vm::freeze(Duration) const { return not_for_vms("be frozen from outside"); }
Result<FrozenFiles> Vm::open_files() const { return not_for_vms("be read from outside"); }
Result<Fd> Vm::listen_inside(uint16_t) const { return not_for_vms("be a rollout's worker"); }
Result<Fd> Vm::socket_inside(int) const { return not_for_vms("lend a socket"); }
Result<Fd> Vm::open_network() const { return not_for_vms("share its network"); }

// Its disk has a size, and needs no watching. The log of its console has none.
uint64_t Vm::cpu_used_us() const {
  return static_cast<uint64_t>(Clock::now().time_since_epoch() / 1us);
}

std::optional<uint64_t> Vm::measure_disk() const {
  trim_console();
  return std::nullopt;
}

}  // namespace dsec::vm
