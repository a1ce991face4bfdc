#include "backend/vm/memory_files.h"

#include "agent/protocol/startup.h"
#include "backend/vm/hardware.h"
#include "image/byte_stream.h"

namespace dsec::vm {
namespace {

constexpr uint64_t kPage = 4 * kKiB;

template <class T>
std::string_view bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

void add_page(std::vector<Extent>& runs, uint64_t offset) {
  if (runs.empty() || runs.back().offset + runs.back().size != offset) {
    runs.push_back({offset, 0});
  }
  runs.back().size += kPage;
}

Result<> read_at(int file, uint64_t offset, std::span<char> buffer) {
  if (const auto read = image::read_exactly(file, offset, buffer); !read) {
    return fail(Code::internal, "read the VM's memory: ", read.error().message);
  }
  return {};
}

Result<Fd> open_if_present(int folder, const std::string& name) {
  auto file = open_at(folder, name, O_RDONLY);
  return !file && file.error().os_error == ENOENT ? Fd() : std::move(file);
}

// Copies the pages that really differ from the folder's kMemory, each to its own offset.
Result<std::vector<Extent>> copy_changed(const WrittenPages& pages, int folder, int target) {
  DSEC_TRY(base, open_if_present(folder, file::kMemory));
  // Reading ahead in its holes would fill the page cache with zeros.
  posix_fadvise(base.get(), 0, 0, POSIX_FADV_RANDOM);
  std::vector<Extent> copied;
  std::string now(kMiB, '\0');
  std::string before(kMiB, '\0');
  for (const Extent& run : pages.runs) {
    for (uint64_t done = 0; done < run.size; done += kMiB) {
      const uint64_t offset = run.offset + done;
      const uint64_t size = std::min(kMiB, run.size - done);
      DSEC_CHECK(read_at(pages.source.get(), pages.start + offset, {now.data(), size}));
      DSEC_CHECK(base ? read_at(base.get(), offset, {before.data(), size}) : ok());
      std::vector<Extent> changed;
      for (uint64_t at = 0; at < size; at += kPage) {
        if (now.compare(at, kPage, before, at, kPage) != 0) {
          add_page(changed, at);
          add_page(copied, offset + at);
        }
      }
      for (const auto& [at, length] : changed) {
        DSEC_SYS(lseek(target, static_cast<off_t>(offset + at), SEEK_SET), "seek");
        DSEC_CHECK(write_all(target, std::string_view(now).substr(at, length)));
      }
    }
  }
  return copied;
}

}  // namespace

Result<WrittenPages> WrittenPages::of_process(int process, uint64_t address,
                                              uint64_t memory_bytes) {
  constexpr uint64_t kPresentOrSwapped = 3ULL << 62;
  constexpr uint64_t kOfFile = 1ULL << 61;
  DSEC_TRY(map, open_at(process, "pagemap", O_RDONLY));
  DSEC_TRY(memory, open_at(process, "mem", O_RDONLY));
  WrittenPages pages{std::move(memory), address};
  std::vector<uint64_t> entries;
  for (uint64_t first = 0; first < memory_bytes / kPage; first += entries.size()) {
    entries.resize(std::min<uint64_t>(32 * kKiB, memory_bytes / kPage - first));
    DSEC_CHECK(read_at(map.get(), (address / kPage + first) * sizeof(uint64_t),
                       {reinterpret_cast<char*>(entries.data()), bytes_of(entries).size()}));
    for (size_t index = 0; index < entries.size(); ++index) {
      if ((entries[index] & kPresentOrSwapped) != 0 && (entries[index] & kOfFile) == 0) {
        add_page(pages.runs, (first + index) * kPage);
      }
    }
  }
  return pages;
}

Result<WrittenPages> WrittenPages::of_suspended(int folder) {
  DSEC_TRY(source, open_at(folder, file::kPages, O_RDONLY));
  DSEC_TRY(bytes, read_file(folder, file::kPageRuns, 16 * kGiB));
  WrittenPages pages{std::move(source), 0, std::vector<Extent>(bytes.size() / sizeof(Extent))};
  bytes.copy(reinterpret_cast<char*>(pages.runs.data()), bytes_of(pages.runs).size());
  return pages;
}

uint64_t WrittenPages::bytes() const {
  uint64_t total = 0;
  for (const Extent& run : runs) {
    total += run.size;
  }
  return total;
}

Result<> keep_pages(const WrittenPages& pages, int folder) {
  DSEC_TRY(target, create_file(folder, file::kPages, 0600));
  DSEC_TRY(runs, copy_changed(pages, folder, target.get()));
  return put_file(folder, file::kPageRuns, bytes_of(runs));
}

Result<> merge_pages(const WrittenPages& pages, int folder, int target, uint64_t memory_bytes) {
  const bool has_base = faccessat(folder, file::kMemory.c_str(), F_OK, 0) == 0;
  DSEC_TRY(merged, has_base ? copy_file(folder, target, file::kMemory, 0400)
                            : create_file(target, file::kMemory, 0400));
  DSEC_SYS(ftruncate(merged.get(), static_cast<off_t>(memory_bytes)), "size the VM's memory");
  DSEC_CHECK(copy_changed(pages, folder, merged.get()));
  return {};
}

int pass(Fd descriptor, std::vector<Fd>& descriptors) {
  descriptors.push_back(std::move(descriptor));
  return protocol::kFirstPassedFd + static_cast<int>(descriptors.size()) - 1;
}

Result<std::vector<PlanPiece>> plan_memory(int folder, std::vector<Fd>& descriptors) {
  std::vector<PlanPiece> pieces;
  DSEC_TRY(base, open_if_present(folder, file::kMemory));
  if (base) {
    // A mapped hole costs a page of cache when it is touched, and a process has only so many
    // mappings.
    const auto size = static_cast<uint64_t>(lseek(base.get(), 0, SEEK_END));
    DSEC_TRY(parts, data_in(base.get(), std::max(256 * kKiB, size / 16384)));
    posix_fadvise(base.get(), 0, 0, POSIX_FADV_RANDOM);
    const int number = pass(std::move(base), descriptors);
    for (const auto& [offset, length] : parts) {
      const uint64_t start = offset / kPage * kPage;
      pieces.push_back({number, 0, start, start, offset + length - start});
    }
  }
  if (faccessat(folder, file::kPageRuns.c_str(), F_OK, 0) == 0) {
    DSEC_TRY(pages, WrittenPages::of_suspended(folder));
    const int number = pass(std::move(pages.source), descriptors);
    for (const auto& [offset, length] : pages.runs) {
      pieces.push_back({number, 1, offset, offset, length});
    }
  }
  return pieces;
}

Result<> write_plan(int folder, const std::string& name, uint64_t size,
                    const std::vector<PlanPiece>& pieces) {
  DSEC_TRY(plan, create_file(folder, name, kSharedMode));
  DSEC_CHECK(write_all(plan.get(), bytes_of(std::vector{PlanHead{.pieces = pieces.size()}})));
  DSEC_CHECK(write_all(plan.get(), bytes_of(pieces)));
  DSEC_SYS(ftruncate(plan.get(), static_cast<off_t>(size)), "size ", name);
  return {};
}

Result<uint64_t> planned_address(int folder, const std::string& name) {
  DSEC_TRY(plan, open_at(folder, name, O_RDONLY));
  PlanHead head;
  DSEC_CHECK(read_at(plan.get(), 0, {reinterpret_cast<char*>(&head), sizeof head}));
  if (head.address == 0) {
    return fail(Code::unsupported, "this QEMU does not load dsec's memory library; use one that ",
                "is linked dynamically, such as Debian's");
  }
  return head.address;
}

}  // namespace dsec::vm
