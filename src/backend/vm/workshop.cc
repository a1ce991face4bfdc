#include "backend/vm/workshop.h"

#include <algorithm>
#include <cmath>

#include "backend/vm/folder_files.h"
#include "backend/vm/kernel.h"
#include "backend/vm/sizing.h"
#include "base/crypto.h"
#include "base/log.h"
#include "image/disk_image.h"

namespace dsec::vm {
namespace {

using protocol::Service;

unsigned host_cpus() { return std::thread::hardware_concurrency(); }

protocol::Boot boot_request(const InstanceSpec& spec) {
  const Limits& limits = spec.limits;
  protocol::Boot request{
      .dax = spec.machine.dax,
      .workdir = spec.workdir,
      .user = spec.user,
      .memory_bytes = limits.memory_bytes,
      .disk_bytes = limits.disk_bytes,
      .pids = limits.pids,
      .cpu_millis = static_cast<uint64_t>(std::llround(limits.cpu_cores * 1000))};
  const std::vector<uint64_t> offsets = pmem_offsets(spec.files);
  for (size_t index = 0; index < spec.files.size(); ++index) {
    request.layers.push_back({offsets[index], spec.files[index].size_bytes});
  }
  return request;
}

// All that a template depends on. The environment is given to each clone.
std::string key_of(const InstanceSpec& spec) {
  std::string key = cat(static_cast<int>(spec.kind), static_cast<int>(spec.machine.firmware),
                        spec.machine.no_agent ? 'n' : 'a', wire::encode(boot_request(spec)));
  for (const std::string& layer : spec.layers) {
    key += layer;
  }
  return sha256_hex(key);
}

Result<std::vector<image::DiskFile>> disk_files(const InstanceSpec& spec) {
  std::vector<Layer> layers;
  for (const LayerFile& file : spec.files) {
    layers.insert(layers.begin(), {file.name, file.size_bytes});
  }
  const image::OpenLayer open = [&](const Layer& layer) {
    const LayerFile& file = *std::ranges::find(spec.files, layer.digest, &LayerFile::name);
    return open_at(file.folder, file.path, O_RDONLY).map(image::bytes_of_file);
  };
  return image::list_disk_files(layers, open);
}

}  // namespace

Task<Result<TemplatePtr>> Workshop::template_for(const InstanceSpec& spec, Deadline deadline) {
  Templates::Make make = [this, spec](int target) {
    return spec.kind == BackendKind::microvm ? make_microvm(spec, target)
                                             : make_full_vm(spec, target);
  };
  return templates_.acquire(key_of(spec), spec.layers, std::move(make), deadline);
}

Result<Workshop::Kit> Workshop::prepare_kit() const {
  DSEC_CHECK(host_.hypervisor->check({}));
  DSEC_TRY(files, prepare_kernel(options_.kernel, folder_));
  if (options_.accelerator == "emulate") {
    return Kit{files, false};
  }
  const std::string fault = kvm_fault(*host_.hypervisor, files, folder_);
  if (!fault.empty() && options_.accelerator == "kvm") {
    return fail(Code::unsupported, "vm.accelerator is \"kvm\", and ", fault);
  }
  if (!fault.empty()) {
    log_warning("VMs are emulated, and so slow: ", fault);
  }
  return Kit{files, fault.empty()};
}

Task<Result<Workshop::Kit>> Workshop::kit() {
  while (const auto other = preparing_) {
    co_await other->wait();
  }
  if (kit_) {
    co_return *kit_;
  }
  preparing_ = std::make_shared<Event>();
  const auto prepare = [this] { return prepare_kit(); };
  const auto prepared = co_await host_.workers.run(prepare);
  if (prepared) {
    kit_ = *prepared;
  }
  std::exchange(preparing_, nullptr)->set();
  co_return prepared;
}

// A boot takes a whole core.
Task<Result<>> Workshop::with_vm(const InstanceSpec& spec, const Work& work) {
  while (working_ >= std::max(2U, host_cpus() / 2)) {
    work_ended_.clear();
    co_await work_ended_.wait();
  }
  DSEC_CO_TRY(vm, Vm::make(host_));
  ++working_;
  const Deadline began = Clock::now();
  auto done = co_await work(*vm);
  co_await vm->destroy();
  // A guest may get past a failed read, and pass the damage on to every clone.
  if (spec.check_reads) {
    const auto read = co_await spec.check_reads(vm->reader_name(), began);
    done = read ? done : read;
  }
  --working_;
  work_ended_.set();
  if (!done) {
    done.error().executed = Executed::no;
  }
  co_return done;
}

Task<Result<>> Workshop::await_boot(Vm& vm, Code code) const {
  if (co_await vm.until_greeted(after(from_seconds(options_.boot_timeout_s)))) {
    co_return ok();
  }
  const std::string what = vm.alive() ? cat("did not start its agent in ", options_.boot_timeout_s,
                                            " s (vm.boot_timeout_s)")
                                      : "ended while it booted";
  co_return fail(vm.fate() == Fate::lost ? Code::internal : code, "the VM ", what, vm.last_words(),
                 code == Code::internal ? "" : "; to watch it boot, set \"agent\" to false");
}

// What the warm-up reads is then in the memory that all clones share.
Task<Result<>> Workshop::start_agent(Vm& vm, const InstanceSpec& spec, std::string warm_up) const {
  const Duration patience = from_seconds(options_.boot_timeout_s);
  const std::string boot = wire::encode(boot_request(spec));
  auto booted = co_await vm.call<protocol::Done>(Service::control, boot, patience);
  if (!booted && traits(booted.error().code).platform_fault) {
    booted.error().message += vm.last_words();
  }
  DSEC_CO_CHECK(booted);
  const protocol::Run run{.program = {.command = std::move(warm_up)},
                          .timeout_ms = static_cast<uint64_t>(patience / 2ms)};
  const std::string request = wire::encode(run);
  DSEC_CO_CHECK(co_await vm.call<protocol::Finished>(Service::agent, request, patience));
  co_return ok();
}

Task<Result<TemplatePtr>> Workshop::base_for(Hardware hardware) {
  DSEC_CO_TRY(tools, co_await kit());
  hardware.kvm = tools.kvm;
  Templates::Make make = [this, hardware](int target) { return make_base(hardware, target); };
  const std::vector<std::string> no_layers;
  co_return co_await templates_.acquire(wire::encode_fields(hardware), no_layers, std::move(make),
                                        kNever);
}

Task<Result<uint64_t>> Workshop::make_base(Hardware hardware, int target) {
  Result<uint64_t> size;
  const InstanceSpec spec;
  const Work work = [&](Vm& vm) -> Task<Result<>> {
    vm.hardware = hardware;
    DSEC_CO_CHECK(co_await vm.start(spec, &kit_->files));
    DSEC_CO_CHECK(co_await await_boot(vm, Code::internal));
    size = co_await vm.save(target);
    co_return ok();
  };
  DSEC_CO_CHECK(co_await with_vm(spec, work));
  co_return size;
}

Task<Result<uint64_t>> Workshop::make_microvm(InstanceSpec spec, int target) {
  const uint64_t mapped = spec.machine.dax ? pmem_offsets(spec.files).back() : 0;
  DSEC_CO_TRY(base, co_await base_for(size_microvm(spec.limits, mapped, host_cpus())));
  Result<uint64_t> size;
  const Work work = [&](Vm& vm) -> Task<Result<>> {
    const auto furnish = [&]() -> Result<> {
      DSEC_CHECK(vm.inherit(base->folder.get()));
      vm.hardware.disk_bytes = std::max(spec.limits.disk_bytes, 2 * kMiB);
      for (const LayerFile& layer : spec.files) {
        vm.hardware.layer_bytes += layer.size_bytes;
      }
      return make_ext4(vm.folder(), file::kDisk, vm.hardware.disk_bytes);
    };
    DSEC_CO_CHECK(co_await host_.workers.run(furnish));
    DSEC_CO_CHECK(co_await vm.start(spec));
    DSEC_CO_CHECK(co_await start_agent(vm, spec, ":"));
    size = co_await vm.save(target);
    co_return ok();
  };
  DSEC_CO_CHECK(co_await with_vm(spec, work));
  co_return size;
}

// Leaves the VM's own disk in `target`, with the agent on it, and describes it in `disk`.
Task<Result<protocol::Inspected>> Workshop::inspect(const InstanceSpec& spec, Hardware& disk,
                                                    int target) {
  const Limits small{.memory_bytes = 256 * kMiB, .cpu_cores = 1};
  DSEC_CO_TRY(base, co_await base_for(size_microvm(small, 0, 1)));
  Result<protocol::Inspected> found;
  const Work work = [&](Vm& vm) -> Task<Result<>> {
    const auto furnish = [&]() -> Result<> {
      DSEC_TRY(files, disk_files(spec));
      DSEC_CHECK(vm.inherit(base->folder.get()));
      for (const image::DiskFile& file : files) {
        vm.hardware.chain.push_back(file.name());
      }
      // Rewriting the image's own blocks takes room too, and the guest cannot count that.
      vm.hardware.disk_bytes = 2 * spec.limits.disk_bytes;
      disk = vm.hardware;
      DSEC_CHECK(make_qcow2(vm.folder(), file::kDisk, files.back().virtual_bytes));
      return link_file(vm.folder(), target, file::kDisk);
    };
    DSEC_CO_CHECK(co_await host_.workers.run(furnish));
    if (auto started = co_await vm.start(spec); !started) {
      if (started.error().message.find("-blockdev") != std::string::npos) {
        started.error().code = Code::invalid_request;  // The disk is damaged.
      }
      co_return started;
    }
    const std::string request = wire::encode(protocol::Inspect{!spec.machine.no_agent});
    found = co_await vm.call<protocol::Inspected>(Service::control, request,
                                                  from_seconds(options_.boot_timeout_s));
    DSEC_CO_CHECK(found.map([](const protocol::Inspected&) {}));
    co_return co_await vm.stop_for_good();
  };
  DSEC_CO_CHECK(co_await with_vm(spec, work));
  co_return found;
}

Task<Result<uint64_t>> Workshop::make_full_vm(InstanceSpec spec, int target) {
  Hardware disk;
  DSEC_CO_TRY(found, co_await inspect(spec, disk, target));
  Hardware hardware = size_full_vm(spec.limits, found.has_agent, host_cpus());
  const Firmware firmware = spec.machine.firmware;
  hardware.uefi = firmware == Firmware::automatic ? found.needs_uefi : firmware == Firmware::uefi;
  hardware.virtio_disk = found.has_linux;
  hardware.kvm = disk.kvm;
  hardware.disk_bytes = disk.disk_bytes;
  hardware.chain = disk.chain;
  DSEC_CO_CHECK(host_.hypervisor->check(hardware));
  if (!hardware.has_agent) {
    // Nothing tells when it has booted, so each one boots by itself.
    DSEC_CO_CHECK(put_file(target, file::kHardware, wire::encode_fields(hardware)));
    co_return 0;
  }
  Result<uint64_t> size;
  const Work work = [&](Vm& vm) -> Task<Result<>> {
    vm.hardware = hardware;
    if (renameat(target, file::kDisk.c_str(), vm.folder(), file::kDisk.c_str()) < 0) {
      co_return fail_errno("move the VM's disk");
    }
    DSEC_CO_CHECK(co_await vm.start(spec));
    DSEC_CO_CHECK(co_await await_boot(vm, Code::invalid_request));
    DSEC_CO_CHECK(co_await start_agent(vm, spec, "systemctl is-system-running --wait"));
    size = co_await vm.save(target);
    co_return ok();
  };
  DSEC_CO_CHECK(co_await with_vm(spec, work));
  co_return size;
}

}  // namespace dsec::vm
