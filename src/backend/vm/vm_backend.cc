#include "backend/vm/vm_backend.h"

#include <sys/stat.h>

#include "backend/vm/kernel.h"
#include "backend/vm/workshop.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec {
namespace {

using namespace vm;

std::string folder_in(const std::string& state_directory) { return state_directory + "/vms"; }

class VmBackend final : public Containers {
 public:
  VmBackend(std::unique_ptr<Containers> containers, const std::string& folder, Fd live,
            Fd templates, const VmOptions& options)
      : containers_(std::move(containers)),
        host_{*containers_,    make_qemu(options.qemu), folder + "/live",
              std::move(live), read_boot_id(),          options.disk_reserve_bytes},
        workshop_(host_, options, folder, std::move(templates)) {}

  Task<Result<>> prepare(const InstanceSpec& spec, Deadline deadline) override {
    if (spec.kind == BackendKind::container || spec.saved.folder >= 0) {
      co_return ok();
    }
    if (const uint64_t most = memory().capacity_bytes; spec.limits.memory_bytes > most) {
      co_return fail(Code::invalid_request, "a VM's memory_limit_mb must be within the ",
                     most / kMiB, " MiB that this node has for all sandboxes");
    }
    DSEC_CO_CHECK(co_await workshop_.template_for(spec, deadline));
    co_return ok();
  }

  Task<Result<std::shared_ptr<Instance>>> start(const InstanceSpec& spec) override {
    return spec.kind == BackendKind::container ? containers_->start(spec) : start_vm(spec);
  }

  Task<> destroy(std::shared_ptr<Instance> instance) override {
    if (instance->machine() == nullptr) {
      co_await containers_->destroy(std::move(instance));
    } else {
      co_await static_cast<Vm&>(*instance).destroy();
    }
  }

  void park(Instance& instance, bool parked) override {
    if (instance.machine() == nullptr) {
      containers_->park(instance, parked);
    }
  }

  std::shared_ptr<Instance> adopt(std::string_view handle) override {
    const auto vm = Vm::adopt(host_, handle);
    if (vm) {
      adopted_.insert(vm->name);
    }
    return vm ? vm : containers_->adopt(handle);
  }

  Result<> free_unadopted() override {
    DSEC_CHECK(containers_->free_unadopted());
    DSEC_TRY(names, list_directory(host_.live.get()));
    for (const std::string& name : names) {
      DSEC_CHECK(adopted_.contains(name) ? ok() : remove_tree(host_.live.get(), name));
    }
    adopted_.clear();
    return {};
  }

  Task<Result<KeptLayers>> keep_layers(const std::set<std::string>& names) override {
    workshop_.templates().keep_only_with(names);
    return containers_->keep_layers(names);
  }

  Task<Result<>> attach_layers(const std::vector<LayerFile>& layers) override {
    return containers_->attach_layers(layers);
  }
  Task<Result<std::shared_ptr<Instance>>> start_fitted(
      const InstanceSpec& spec, const container::Fittings& fittings) override {
    return containers_->start_fitted(spec, fittings);
  }
  Result<std::vector<Fd>> open_helper_cgroups() const override {
    return containers_->open_helper_cgroups();
  }
  Result<FileWatcher> open_file_watcher() const override {
    return containers_->open_file_watcher();
  }
  MemoryGauge memory() override { return containers_->memory(); }
  Exhaustion last_exhaustion() override { return containers_->last_exhaustion(); }
  unsigned parallelism() const override { return containers_->parallelism(); }

 private:
  Task<Result<>> restore(Vm& vm, const InstanceSpec& spec) {
    TemplatePtr origin;
    if (spec.saved.folder < 0) {
      DSEC_CO_TRY(made, co_await workshop_.template_for(spec, kNever));
      origin = std::move(made);
    }
    const auto inherit = [&]() -> Result<> {
      DSEC_TRY(saved, origin ? open_directory(origin->folder.get(), ".")
                             : open_directory(spec.saved.folder, spec.saved.path));
      return vm.inherit(saved.get());
    };
    DSEC_CO_CHECK(co_await host_.workers.run(inherit));
    DSEC_CO_CHECK(co_await vm.start(spec));
    if (vm.has_agent()) {
      const std::string request = wire::encode(protocol::SetEnv{spec.env});
      DSEC_CO_CHECK(co_await vm.call<protocol::Done>(protocol::Service::agent, request, 60s));
    }
    co_return ok();
  }

  Task<Result<std::shared_ptr<Instance>>> start_vm(const InstanceSpec& spec) {
    DSEC_CO_TRY(vm, Vm::make(host_));
    auto restored = co_await restore(*vm, spec);
    if (!restored) {
      co_await vm->destroy();
      restored.error().executed = Executed::no;
      co_return Failure(restored.error());
    }
    co_return vm;
  }

  std::unique_ptr<Containers> containers_;
  vm::Host host_;
  Workshop workshop_;
  std::set<std::string> adopted_;
};

Check check_acceleration(const std::string& folder, const VmOptions& options) {
  const auto fault =
      options.accelerator == "emulate" ? "vm.accelerator says so" : recall_probe(folder);
  if (!fault) {
    return {"KVM", Check::Verdict::warning,
            "not probed yet: VMs are emulated unless a probe boot works, at the first of them"};
  }
  if (fault->empty()) {
    return {"KVM", Check::Verdict::ok, "a probe boot worked"};
  }
  const bool refused = options.accelerator == "kvm";
  return {"KVM", Check::Verdict::warning,
          cat(refused ? "VMs are refused: " : "VMs are emulated, and so slow: ", *fault)};
}

}  // namespace

Result<std::unique_ptr<Containers>> add_vm_backends(std::unique_ptr<Containers> containers,
                                                    const std::string& state_directory,
                                                    const VmOptions& options) {
  const std::string path = folder_in(state_directory);
  DSEC_TRY(folder, ensure_directory(AT_FDCWD, path, 0700));
  // The agent and QEMU may be others now. VMs have their own links to what they need.
  DSEC_CHECK(remove_tree(folder.get(), "templates"));
  DSEC_CHECK(remove_tree(folder.get(), kProbeFile));
  DSEC_TRY(templates, ensure_directory(folder.get(), "templates", 0700));
  DSEC_TRY(live, ensure_directory(folder.get(), "live", 0700));
  return std::make_unique<VmBackend>(std::move(containers), path, std::move(live),
                                     std::move(templates), options);
}

Result<> remove_vms(const std::string& state_directory) {
  const auto folder = open_directory(AT_FDCWD, folder_in(state_directory));
  for (const char* name : {"live", "templates", "vmlinux", "initramfs"}) {
    DSEC_CHECK(folder ? remove_tree(folder->get(), name) : ok());
  }
  return {};
}

std::vector<Check> check_vm_support(const std::string& state_directory, const VmOptions& options) {
  const auto qemu = make_qemu(options.qemu);
  if (const auto usable = qemu->check({}); !usable) {
    return {{"QEMU", Check::Verdict::warning, usable.error().message}};
  }
  const auto uefi = qemu->check({.uefi = true});
  return {{"QEMU", Check::Verdict::ok, options.qemu.program},
          check_acceleration(folder_in(state_directory), options),
          {"UEFI", uefi ? Check::Verdict::ok : Check::Verdict::warning,
           uefi ? options.qemu.uefi_firmware : uefi.error().message}};
}

}  // namespace dsec
