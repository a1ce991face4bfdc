#include "backend/vm/folder_files.h"

#include <sys/stat.h>

#include "image/program.h"

namespace dsec::vm {

Result<Fd> create_file(int folder, const std::string& name, mode_t mode) {
  unlinkat(folder, name.c_str(), 0);  // It may have other links.
  DSEC_TRY(file, open_at(folder, name, O_RDWR | O_CREAT | O_EXCL, 0600));
  DSEC_SYS(fchmod(file.get(), mode), "set the mode of ", name);
  return std::move(file);
}

Result<> put_file(int folder, const std::string& name, std::string_view bytes, mode_t mode) {
  const std::string draft = name + ".new";
  DSEC_TRY(file, create_file(folder, draft, mode));
  DSEC_CHECK(write_all(file.get(), bytes));
  DSEC_SYS(renameat(folder, draft.c_str(), folder, name.c_str()), "replace ", name);
  return {};
}

Result<std::vector<Extent>> data_in(int file, uint64_t gap) {
  std::vector<Extent> parts;
  for (off_t end = 0;;) {
    const off_t start = lseek(file, end, SEEK_DATA);
    if (start < 0 && errno == ENXIO) {
      return parts;
    }
    DSEC_SYS(start, "look for data");
    const bool joins = !parts.empty() && std::cmp_less(start - end, gap);
    end = lseek(file, start, SEEK_HOLE);
    DSEC_SYS(end, "look for a hole");
    Extent& part = joins ? parts.back() : parts.emplace_back(static_cast<uint64_t>(start));
    part.size = static_cast<uint64_t>(end) - part.offset;
  }
}

Result<Fd> copy_file(int from, int to, const std::string& name, mode_t mode) {
  DSEC_TRY(source, open_at(from, name, O_RDONLY));
  DSEC_TRY(target, create_file(to, name, mode));
  DSEC_TRY(parts, data_in(source.get()));
  DSEC_SYS(ftruncate(target.get(), lseek(source.get(), 0, SEEK_END)), "size ", name);
  for (const Extent& part : parts) {
    auto in = static_cast<off_t>(part.offset);
    off_t out = in;
    for (uint64_t left = part.size; left > 0;) {
      const ssize_t count = copy_file_range(source.get(), &in, target.get(), &out, left, 0);
      DSEC_SYS(count, "copy ", name);
      left = count == 0 ? 0 : left - static_cast<uint64_t>(count);
    }
  }
  return std::move(target);
}

uint64_t space_of(int folder, const std::string& name) {
  struct stat status{};
  return fstatat(folder, name.c_str(), &status, 0) < 0 ? 0 : status.st_blocks * uint64_t{512};
}

Result<> link_file(int from, int to, const std::string& name) {
  DSEC_SYS(linkat(from, name.c_str(), to, name.c_str(), 0), "link ", name);
  return {};
}

Result<> make_ext4(int folder, const std::string& name, uint64_t bytes) {
  DSEC_TRY(file, create_file(folder, name, kSharedMode));
  DSEC_SYS(ftruncate(file.get(), static_cast<off_t>(bytes)), "size the VM's disk");
  // With no journal and no spare tables it has little data, which every clone copies.
  constexpr const char* kScript =
      R"(PATH=$PATH:/usr/sbin:/sbin exec mkfs.ext4 -q -F -b 4096 -m 0 -i 8192 -G 4096 )"
      R"(-O ^has_journal,^resize_inode,sparse_super2 )"
      R"(-E nodiscard,lazy_itable_init=1,num_backup_sb=0 "$0")";
  const auto no_watch = [](std::string_view) { return ok(); };
  DSEC_TRY(made, image::run_program({{"sh", "-c", kScript, name}, folder}, no_watch));
  if (!made.succeeded) {
    return fail(Code::internal, "make the VM's disk: ", to_utf8(trim(made.output)));
  }
  return {};
}

// Four clusters: the header, the table of reference counts, their first block, and the L1 table.
Result<> make_qcow2(int folder, const std::string& name, uint64_t virtual_bytes) {
  constexpr uint64_t kClusterBits = 16;
  constexpr uint64_t kCluster = 1 << kClusterBits;
  constexpr uint64_t kPerL1Entry = kCluster / 8 * kCluster;
  std::string bytes(4 * kCluster, '\0');
  const auto put = [&](size_t offset, size_t size, uint64_t number) {
    for (size_t index = size; index-- > 0; number >>= 8) {
      bytes[offset + index] = static_cast<char>(number);
    }
  };
  bytes.replace(0, 4, "QFI\xfb");
  put(4, 4, 3);  // The version.
  put(20, 4, kClusterBits);
  put(24, 8, virtual_bytes);
  put(36, 4, (virtual_bytes + kPerL1Entry - 1) / kPerL1Entry);
  put(40, 8, 3 * kCluster);
  put(48, 8, kCluster);
  put(56, 4, 1);     // Clusters of the table of reference counts.
  put(96, 4, 4);     // A count has 2^4 bits.
  put(100, 4, 104);  // The header's length.
  put(kCluster, 8, 2 * kCluster);
  for (size_t cluster = 0; cluster < 4; ++cluster) {
    put(2 * kCluster + 2 * cluster, 2, 1);
  }
  return put_file(folder, name, bytes, kSharedMode);
}

}  // namespace dsec::vm
