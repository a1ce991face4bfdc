// Makes templates. A microVM's comes from a base template, which is a booted kernel and no more,
// by mounting the layers. A full VM's is its disk, booted.
#pragma once

#include "backend/vm/templates.h"
#include "backend/vm/vm.h"
#include "backend/vm/vm_backend.h"

namespace dsec::vm {

class Workshop {
 public:
  Workshop(Host& host, VmOptions options, std::string folder, Fd templates)
      : host_(host),
        options_(std::move(options)),
        folder_(std::move(folder)),
        templates_(std::move(templates), options_.template_bytes, host.workers) {}

  Task<Result<TemplatePtr>> template_for(const InstanceSpec& spec, Deadline deadline);
  Templates& templates() { return templates_; }

 private:
  using Work = std::function<Task<Result<>>(Vm&)>;

  struct Kit {
    KernelFiles files;
    bool kvm = false;
  };

  Task<Result<Kit>> kit();
  Result<Kit> prepare_kit() const;
  Task<Result<TemplatePtr>> base_for(Hardware hardware);
  Task<Result<uint64_t>> make_base(Hardware hardware, int target);
  Task<Result<uint64_t>> make_microvm(InstanceSpec spec, int target);
  Task<Result<uint64_t>> make_full_vm(InstanceSpec spec, int target);
  Task<Result<protocol::Inspected>> inspect(const InstanceSpec& spec, Hardware& disk, int target);
  Task<Result<>> with_vm(const InstanceSpec& spec, const Work& work);
  Task<Result<>> await_boot(Vm& vm, Code code) const;
  Task<Result<>> start_agent(Vm& vm, const InstanceSpec& spec, std::string warm_up) const;

  Host& host_;
  VmOptions options_;
  std::string folder_;
  Templates templates_;
  std::optional<Kit> kit_;
  std::shared_ptr<Event> preparing_;
  unsigned working_ = 0;
  Event work_ended_;
};

}  // namespace dsec::vm
