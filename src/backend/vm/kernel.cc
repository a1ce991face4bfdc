#include "backend/vm/kernel.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "backend/container/agent_binary.h"
#include "backend/vm/folder_files.h"
#include "base/log.h"
#include "image/decompress.h"
#include "image/program.h"
#include "os/tree.h"

namespace dsec::vm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecipe =
#include "kernel_recipe.sh.inc"
    ;

Result<> fetch_kernel(int folder) {
  log_info("fetching Debian's cloud kernel, for VMs");
  DSEC_CHECK(remove_tree(folder, "kernel.draft"));
  DSEC_TRY(draft, ensure_directory(folder, "kernel.draft", 0755));
  const Deadline deadline = after(15min);
  const auto watch = [&](std::string_view) {
    return Clock::now() < deadline ? ok() : fail(Code::store_unavailable, "it took too long");
  };
  DSEC_TRY(ran, image::run_program({{"sh", "-c", kRecipe}, draft.get()}, watch));
  if (!ran.succeeded) {
    const bool may_pass = ran.output.find("Failed to fetch") != std::string::npos;
    return fail(may_pass ? Code::store_unavailable : Code::unsupported,
                to_utf8(split(trim(ran.output), '\n').back()));
  }
  // It is kept for good, so it must outlive a crash of the machine.
  syncfs(draft.get());
  DSEC_SYS(renameat(draft.get(), "files", folder, "kernel"), "keep the kernel");
  return remove_tree(folder, "kernel.draft");
}

// The newest that has its modules.
Result<std::string> find_version(const std::string& source) {
  std::string newest;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(source + "/lib/modules", error)) {
    const std::string version = entry.path().filename();
    if (access(cat(source, "/boot/vmlinuz-", version).c_str(), R_OK) == 0 &&
        access((entry.path() / "modules.dep").c_str(), R_OK) == 0 &&
        strverscmp(version.c_str(), newest.c_str()) > 0) {
      newest = version;
    }
  }
  if (newest.empty()) {
    return fail(Code::unsupported, "vm.kernel ", quote(source), " has no boot/vmlinuz-VERSION ",
                "with its lib/modules/VERSION/modules.dep; unpack a kernel there, and run depmod");
  }
  return newest;
}

// The monitor starts the ELF file inside a bzImage directly, which spares the guest unpacking it.
Result<> extract_elf(const std::string& path, int target) {
  DSEC_TRY(packed, image::open_slice(AT_FDCWD, path));
  unsigned char head[0x250];
  DSEC_CHECK(
      image::read_exactly(packed.file.get(), 0, {reinterpret_cast<char*>(head), sizeof head}));
  uint32_t payload[2];  // Its offset and length. Its last four bytes are the unpacked size.
  std::memcpy(payload, head + 0x248, sizeof payload);
  packed.offset = (head[0x1f1] + 1ULL) * 512 + payload[0];
  packed.size = payload[1] - 4;
  image::Meter unseen({}, {});
  image::SliceStream compressed(packed, unseen);
  image::DecompressedStream plain(compressed, unseen);
  for (bool first = true;; first = false) {
    DSEC_TRY(piece, plain.read());
    if (first && !piece.starts_with("\177ELF")) {
      return fail(Code::unsupported, "it is not compressed with zstd or xz");
    }
    if (piece.empty()) {
      return {};
    }
    DSEC_CHECK(write_all(target, piece));
  }
}

// In cpio's "newc" form.
Result<> add_member(int archive, std::string_view name, uint32_t mode, std::string_view content) {
  char header[111];
  constexpr unsigned kConsoleDevice[] = {5, 1};
  std::snprintf(header, sizeof header, "070701%08x%08x%08x%08x%08x%08x%08x%016x%08x%08x%08x%08x", 0,
                mode, 0, 0, 1, 0, static_cast<uint32_t>(content.size()), 0, kConsoleDevice[0],
                kConsoleDevice[1], static_cast<uint32_t>(name.size() + 1), 0);
  std::string member = cat(header, name, '\0');
  member.append(-member.size() % 4, '\0').append(content).append(-content.size() % 4, '\0');
  return write_all(archive, member);
}

// Drivers for hardware that no microVM has would only take up its memory.
bool is_wanted(const std::string& module) {
  if (!module.starts_with("kernel/drivers/")) {
    return true;
  }
  const auto parts = split(module, '/');
  constexpr std::string_view kKept[] = {"virtio", "block", "char", "nvdimm", "dax", "md", "net"};
  return std::ranges::count(kKept, parts[2]) > 0 && (parts.size() < 4 || parts[3] != "ethernet");
}

Result<> write_initramfs(const std::string& modules, int archive) {
  for (const char* folder : {"dev", "sbin", "modules"}) {
    DSEC_CHECK(add_member(archive, folder, S_IFDIR | 0755, ""));
  }
  DSEC_CHECK(add_member(archive, "dev/console", S_IFCHR | 0600, ""));
  DSEC_CHECK(add_member(archive, "init", S_IFREG | 0755, container::AgentBinary::bytes()));
  DSEC_CHECK(add_member(archive, "sbin/modprobe", S_IFLNK | 0777, "/init"));
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(modules, error)) {
    const std::string name = entry.path().lexically_relative(modules);
    if (entry.is_symlink(error) || !is_wanted(name) || name.ends_with(".bin")) {
      continue;
    }
    const bool is_folder = entry.is_directory(error);
    DSEC_TRY(content, is_folder ? std::string() : read_file(AT_FDCWD, entry.path(), 256 * kMiB));
    DSEC_CHECK(add_member(archive, "modules/" + name, is_folder ? S_IFDIR | 0755 : S_IFREG | 0644,
                          content));
  }
  return add_member(archive, "TRAILER!!!", 0, "");
}

}  // namespace

Result<KernelFiles> prepare_kernel(const std::string& source, const std::string& folder) {
  DSEC_TRY(place, open_directory(AT_FDCWD, folder));
  const std::string root = source.empty() ? folder + "/kernel" : source;
  if (source.empty() && access(root.c_str(), F_OK) < 0) {
    if (auto fetched = fetch_kernel(place.get()); !fetched) {
      fetched.error().message += "; or set vm.kernel to a kernel that you have unpacked";
      return fail_within(fetched.error(), "fetch the guest's kernel");
    }
  }
  DSEC_TRY(version, find_version(root));
  DSEC_TRY(kernel, create_file(place.get(), "vmlinux", 0444));
  if (const auto done = extract_elf(cat(root, "/boot/vmlinuz-", version), kernel.get()); !done) {
    return fail(Code::unsupported, "kernel ", version, " cannot be used: ", done.error().message);
  }
  DSEC_TRY(initramfs, create_file(place.get(), "initramfs", 0444));
  DSEC_CHECK(write_initramfs(cat(root, "/lib/modules/", version), initramfs.get()));
  return KernelFiles{folder + "/vmlinux", folder + "/initramfs"};
}

std::string read_boot_id() {
  return std::string(trim(read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id").value_or("")));
}

std::optional<std::string> recall_probe(const std::string& folder) {
  if (access("/dev/kvm", F_OK) < 0) {
    return "there is no /dev/kvm";
  }
  const std::string record = read_file(AT_FDCWD, cat(folder, '/', kProbeFile)).value_or("");
  const std::string head = read_boot_id() + '\n';
  return record.starts_with(head) ? std::optional(record.substr(head.size())) : std::nullopt;
}

std::string kvm_fault(const Hypervisor& hypervisor, const KernelFiles& files,
                      const std::string& folder) {
  if (auto known = recall_probe(folder)) {
    return std::move(*known);
  }
  const Fd place = open_directory(AT_FDCWD, folder).value_or(Fd());
  std::string fault = hypervisor.probe_kvm(files.kernel, place.get());
  if (!fault.empty()) {
    fault = cat("a probe boot with KVM failed (", fault, "); in a VM, turn on nested ",
                "virtualisation, and restart the server to probe again");
  }
  std::ignore = put_file(place.get(), kProbeFile, cat(read_boot_id(), '\n', fault));
  return fault;
}

}  // namespace dsec::vm
