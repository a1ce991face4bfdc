#include "backend/vm/qemu/qemu.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "backend/vm/memory_files.h"
#include "backend/vm/qemu/qemu_monitor.h"
#include "image/disk_image.h"
#include "image/program.h"

asm(".pushsection .rodata\n"
    "dsec_memory_library_begin: .incbin \"" DSEC_MEMORY_LIBRARY
    "\"\n"
    "dsec_memory_library_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char dsec_memory_library_begin[],
    dsec_memory_library_end[];

namespace dsec::vm {
namespace {

using container::Fittings;

// A saved VM starts only on the machine type that it was saved from, whatever QEMU is installed.
constexpr std::string_view kMachine = "pc-q35-7.2";
// With a thread for each CPU, QEMU 7.2 can run stale code while the guest's kernel patches itself,
// as it does for a first socket or cgroup of some kind. The guest then panics.
constexpr std::string_view kEmulator = "tcg,thread=single,tb-size=128";
// Emulation makes these slow, and a guest gains nothing by them.
constexpr std::string_view kEmulatedCpu =
    "max,la57=off,smap=off,smep=off,pku=off,pks=off,mpx=off,erms=off,svm=off";
constexpr std::string_view kKernelFlags =
    "console=ttyS0 quiet panic=-1 reboot=t no_timer_check cryptomgr.notests audit=0 "
    "transparent_hugepage=never init_on_alloc=0 page_alloc.shuffle=0 nowatchdog "
    "rcupdate.rcu_cpu_stall_suppress=1 rcupdate.rcu_expedited=1 i8042.noaux i8042.nokbd";

// Code is translated anew for each address that it has, so random ones make programs start three
// times as slowly.
constexpr std::string_view kEmulatedKernelFlags =
    " norandmaps mitigations=off tsc=reliable tsc_early_khz=";

// An emulated guest's counter is the host's, and its own attempt to time it fails under load.
uint64_t counter_khz() {
#ifdef __x86_64__
  static const uint64_t khz = [] {
    const Deadline began = Clock::now();
    const uint64_t first = __builtin_ia32_rdtsc();
    std::this_thread::sleep_for(100ms);
    return (__builtin_ia32_rdtsc() - first) * 1000 / ((Clock::now() - began) / 1us);
  }();
  return khz;
#else
  return 0;
#endif
}

// DAMON looks seldom, since every look wakes an idle guest, and however much memory is free.
// Free pages are reported in blocks of 64 KiB: few blocks of 2 MiB come free whole.
std::string reclaim_flags(double idle_s) {
  std::string flags = " page_reporting.page_reporting_order=4";
  const auto idle_us = static_cast<uint64_t>(std::max(idle_s, 1.0) * 1e6);
  for (const auto& [name, value] :
       std::initializer_list<std::pair<const char*, uint64_t>>{{"min_age", idle_us},
                                                               {"sample_interval", idle_us / 10},
                                                               {"aggr_interval", idle_us / 2},
                                                               {"max_nr_regions", 200},
                                                               {"quota_ms", 0},
                                                               {"quota_sz", 0},
                                                               {"wmarks_high", 1000},
                                                               {"wmarks_mid", 1000},
                                                               {"wmarks_low", 0},
                                                               {"enabled", idle_s > 0 ? 1 : 0}}) {
    flags += cat(" damon_reclaim.", name, '=', value);
  }
  return flags;
}

std::string mac_text() {
  std::string text;
  for (const char byte : protocol::kGuestMac) {
    text += cat(text.empty() ? "" : ":", to_hex({&byte, 1}));
  }
  return text;
}

std::string jailed(const std::string& name) { return cat(kJailedFolder, '/', name); }

class CommandLine {
 public:
  CommandLine(const QemuOptions& options, const Launch& launch)
      : options_(options), launch_(launch), hardware_(launch.hardware) {}

  Result<Fittings> build() {
    fittings_.argv = {options_.program, "-nodefaults", "-no-user-config", "-S"};
    // After a restore, QEMU would send frames in the guest's name.
    add("-global", "migration.announce-rounds=0");
    for (const auto part :
         {&CommandLine::add_card, &CommandLine::add_jail, &CommandLine::add_board,
          &CommandLine::add_memory, &CommandLine::add_lines, &CommandLine::add_start,
          &CommandLine::add_own_disk, &CommandLine::add_layers}) {
      DSEC_CHECK((this->*part)());
    }
    return std::move(fittings_);
  }

 private:
  template <class... Parts>
  void add(const char* option, const Parts&... parts) {
    fittings_.argv.emplace_back(option);
    fittings_.argv.push_back(cat(parts...));
  }

  int pass_on(Fd descriptor) { return pass(std::move(descriptor), fittings_.descriptors); }

  // First, for the order of protocol::JailerFd. The jailer, not QEMU, listens: see its cable.h.
  Result<> add_card() {
    const int folder = launch_.folder;
    DSEC_TRY(log, create_file(folder, kMonitorLog, 0600));
    pass_on(std::move(log));
    unlinkat(folder, file::kNetwork.c_str(), 0);
    DSEC_TRY(listener, listen_at(cat("/proc/self/fd/", folder, '/', file::kNetwork)));
    pass_on(std::move(listener));
    int ends[2];
    DSEC_SYS(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "socketpair");
    pass_on(Fd(ends[0]));
    add("-netdev", "socket,id=cable,fd=", pass_on(Fd(ends[1])));
    add("-device",
        hardware_.virtio_disk ? cat("virtio-net-pci,disable-legacy=on,guest_announce=off,host_mtu=",
                                    protocol::kGuestMtu)
                              : "e1000",
        ",addr=6,romfile=,netdev=cable,id=", kCardName, ",mac=", mac_text());
    return {};
  }

  Result<> add_jail() {
    fittings_.role = protocol::Role::jailer;
    fittings_.pinned = false;
    DSEC_TRY(library, own_fd(memfd_create("memory.so", MFD_CLOEXEC), "make a memfd"));
    DSEC_CHECK(write_all(library.get(), {dsec_memory_library_begin, dsec_memory_library_end}));
    fittings_.env = {cat("LD_PRELOAD=/proc/self/fd/", pass_on(std::move(library))),
                     "MALLOC_ARENA_MAX=1"};

    const std::string prefix = std::filesystem::path(options_.program).parent_path().parent_path();
    for (const std::string& path : {cat("/usr"), cat("/lib"), cat("/lib64"), prefix}) {
      const bool is_covered = path.starts_with("/usr/");
      if (path.size() > 1 && !is_covered && access(path.c_str(), F_OK) == 0 &&
          std::ranges::count(fittings_.mounts, path, &Fittings::Mount::target) == 0) {
        DSEC_CHECK(fittings_.add_host_path(path, path, false));
      }
    }
    DSEC_CHECK(fittings_.add_host_path(launch_.folder_path, kJailedFolder, true));
    if (struct stat kvm{}; hardware_.kvm) {
      DSEC_SYS(stat("/dev/kvm", &kvm), "/dev/kvm");
      const DeviceNode node{"kvm", major(kvm.st_rdev), minor(kvm.st_rdev)};
      return fittings_.add_devices({&node, 1});
    }
    return {};
  }

  Result<> add_board() {
    const bool full = hardware_.full;
    add("-machine", kMachine, ",memory-backend=memory,vmport=off,smbus=off",
        full ? "" : ",smm=off,i8042=off", hardware_.virtio_disk ? ",sata=off" : "");
    add("-accel", hardware_.kvm ? "kvm" : kEmulator);
    add("-cpu", hardware_.kvm ? "host" : kEmulatedCpu);
    add("-smp", hardware_.cpus);
    add("-display", "none");
    // A new agent would not know which steps have run. Firmware may restart before there is one.
    const bool may_restart = full && !(hardware_.has_agent && launch_.restores);
    add("-action", "shutdown=pause,panic=pause,reboot=", may_restart ? "reset" : "shutdown");
    if (!full) {
      return {};
    }
    for (const char* device : {"VGA,addr=1", "qemu-xhci,addr=4", "usb-tablet", "pvpanic"}) {
      add("-device", device);
    }
    add("-vnc", "none");
    DSEC_CHECK(create_file(launch_.folder, kScreenFile, kSharedMode));
    return {};
  }

  Result<> add_memory() {
    DSEC_TRY(pieces, plan_memory(launch_.folder, fittings_.descriptors));
    DSEC_CHECK(write_plan(launch_.folder, kMemoryPlan, hardware_.memory_bytes, pieces));
    add("-object", "memory-backend-file,id=memory,share=on,mem-path=", jailed(kMemoryPlan),
        ",size=", hardware_.memory_bytes, ",merge=", options_.merges_pages ? "on" : "off");
    if (hardware_.has_balloon && hardware_.virtio_disk) {
      add("-device", "virtio-balloon-pci,addr=7,disable-legacy=on,free-page-reporting=on");
    }
    const uint64_t mebibytes = hardware_.memory_bytes / kMiB;
    add("-m", mebibytes, "M",
        hardware_.pmem_bytes > 0 ? cat(",maxmem=", mebibytes + hardware_.pmem_bytes / kMiB, "M")
                                 : "");
    return {};
  }

  Result<> add_lines() {
    const int folder = launch_.folder;
    unlinkat(folder, kMonitorSocket.c_str(), 0);
    DSEC_TRY(listener, listen_at(cat("/proc/self/fd/", folder, '/', kMonitorSocket)));
    add("-chardev", "socket,id=monitor,server=on,wait=off,fd=", pass_on(std::move(listener)));
    add("-mon", "monitor,mode=control");
    if (symlinkat("/dev/null", folder, "console.out") < 0 && errno != EEXIST) {
      return fail_errno("link console.out");
    }
    add("-chardev", "pipe,id=console,path=", jailed("console"),
        ",logappend=on,logfile=", jailed(file::kConsole));
    add("-serial", "chardev:console");
    if (hardware_.has_agent) {
      add("-chardev", "pipe,id=relay,path=", jailed("relay"));
      add("-device", "virtio-serial-pci,addr=2,max_ports=2,vectors=2,disable-legacy=on");
      add("-device", "virtserialport,id=relay,chardev=relay,name=", protocol::kGuestPort);
    }
    return {};
  }

  Result<> add_start() {
    if (launch_.restores) {
      add("-incoming", "defer");
    }
    if (hardware_.uefi) {
      DSEC_CHECK(fittings_.add_host_path(options_.uefi_firmware, "/firmware", false));
      add("-bios", "/firmware");
    }
    if (launch_.kernel != nullptr) {
      DSEC_CHECK(fittings_.add_host_path(launch_.kernel->kernel, "/kernel", false));
      DSEC_CHECK(fittings_.add_host_path(launch_.kernel->initramfs, "/initramfs", false));
      add("-kernel", "/kernel");
      add("-initrd", "/initramfs");
      add("-append", kKernelFlags, reclaim_flags(options_.reclaim_idle_s),
          hardware_.kvm ? "" : cat(kEmulatedKernelFlags, counter_khz()));
    }
    return {};
  }

  // Every format is named, and every backing file: QEMU never follows what a header says.
  Result<> add_own_disk() {
    if (hardware_.disk_bytes == 0) {
      return {};
    }
    constexpr std::string_view kFile = R"("file":{"driver":"file","locking":"off","filename":")";
    std::string below = "null";
    for (const std::string& name : hardware_.chain) {
      const std::string node = cat("\"below", &name - hardware_.chain.data(), '"');
      add("-blockdev", R"({"read-only":true,"node-name":)", node,
          name.ends_with(".raw") ? R"(,"driver":"raw",)"
                                 : cat(R"(,"driver":"qcow2","backing":)", below, ','),
          kFile, '/', image::kDiskFolder, '/', name, "\"}}");
      below = node;
    }
    add("-blockdev", R"({"node-name":"own","discard":"unmap","cache":{"no-flush":true},)",
        hardware_.chain.empty() ? R"("driver":"raw",)"
                                : cat(R"("driver":"qcow2","backing":)", below, ','),
        kFile, jailed(file::kDisk), "\"}}");
    add("-device", hardware_.virtio_disk ? "virtio-blk-pci,addr=3,num-queues=1" : "ide-hd",
        ",drive=own,serial=", protocol::kOwnDisk, hardware_.full ? ",bootindex=0" : "");
    return {};
  }

  Result<> add_layers() {
    const bool mapped = hardware_.pmem_bytes > 0;
    const std::vector<uint64_t> offsets = pmem_offsets(launch_.layers);
    std::vector<PlanPiece> pieces;
    for (size_t index = 0; index < launch_.layers.size(); ++index) {
      const LayerFile& layer = launch_.layers[index];
      // O_NOATIME asks the cache of a shared store for the page cache.
      DSEC_TRY(file, open_at(layer.folder, layer.path, O_RDONLY | (mapped ? O_NOATIME : 0)));
      const int number = pass_on(std::move(file));
      if (mapped) {
        pieces.push_back({number, 0, 0, offsets[index], layer.size_bytes});
        continue;
      }
      // The template had none of these; the guest finds them when it is told to look.
      char address[8] = {};
      std::snprintf(address, sizeof address, "%x.%x", static_cast<uint8_t>(8 + index / 8),
                    static_cast<uint8_t>(index % 8));
      add("-add-fd", "fd=", number, ",set=", number);
      add("-blockdev", "file,read-only=on,locking=off,node-name=layer", index,
          ",filename=/dev/fdset/", number);
      add("-device",
          "virtio-blk-pci,multifunction=on,disable-legacy=on,num-queues=1,addr=", address,
          ",drive=layer", index, ",serial=", protocol::kLayerDisk, index + 1);
    }
    if (mapped) {
      DSEC_CHECK(write_plan(launch_.folder, "pmem.plan", hardware_.pmem_bytes, pieces));
      add("-object", "memory-backend-file,id=layers,share=on,mem-path=", jailed("pmem.plan"),
          ",size=", hardware_.pmem_bytes);
      add("-device", "virtio-pmem-pci,addr=5,memdev=layers");
    }
    return {};
  }

  const QemuOptions& options_;
  const Launch& launch_;
  const Hardware& hardware_;
  Fittings fittings_;
};

class Qemu final : public Hypervisor {
 public:
  explicit Qemu(QemuOptions options) : options_(std::move(options)) {}

  Result<> check(const Hardware& hardware) const override {
    if (access(options_.program.c_str(), X_OK) < 0) {
      return fail(Code::unsupported, "VMs need QEMU 7.2 or later, and the server has no ",
                  options_.program, "; run \"apt-get install qemu-system-x86\", or set vm.qemu");
    }
    if (hardware.uefi && access(options_.uefi_firmware.c_str(), R_OK) < 0) {
      return fail(Code::unsupported, "UEFI needs firmware, and the server has no ",
                  options_.uefi_firmware,
                  "; run \"apt-get install ovmf\", or set vm.uefi_firmware");
    }
    return {};
  }

  Result<Fittings> fit(const Launch& launch) const override {
    DSEC_CHECK(check(launch.hardware));
    return CommandLine(options_, launch).build();
  }

  Result<std::shared_ptr<Monitor>> connect(int folder,
                                           std::function<void(Fate)> on_end) const override {
    return connect_to_qemu(folder, std::move(on_end));
  }

  // With no disk, a kernel that gets through all of its start ends by looking for one.
  std::string probe_kvm(const std::string& kernel, int scratch) const override {
    const Deadline deadline = after(10s);
    const auto watch = [&](std::string_view output) -> Result<> {
      if (output.find("KVM internal error") != std::string_view::npos) {
        return fail(Code::unsupported, "KVM reported an internal error");
      }
      return Clock::now() < deadline ? ok() : fail(Code::unsupported, "it did not end in time");
    };
    const auto ran = image::run_program({{options_.program,
                                          "-nodefaults",
                                          "-no-user-config",
                                          "-no-reboot",
                                          "-display",
                                          "none",
                                          "-machine",
                                          std::string(kMachine),
                                          "-accel",
                                          "kvm",
                                          "-cpu",
                                          "host",
                                          "-m",
                                          "256",
                                          "-serial",
                                          "stdio",
                                          "-kernel",
                                          kernel,
                                          "-append",
                                          std::string(kKernelFlags)},
                                         scratch},
                                        watch);
    if (!ran) {
      return ran.error().message;
    }
    const bool booted = ran->output.find("Unable to mount root") != std::string::npos;
    return booted ? "" : cat("it ended with ", quote(split(trim(ran->output), '\n').back()));
  }

 private:
  QemuOptions options_;
};

}  // namespace

std::unique_ptr<Hypervisor> make_qemu(QemuOptions options) {
  return std::make_unique<Qemu>(std::move(options));
}

}  // namespace dsec::vm
