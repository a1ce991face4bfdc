#include "image/disk_image.h"

#include <fcntl.h>

#include <algorithm>

#include "image/byte_stream.h"
#include "image/host_file.h"
#include "image/layer_stack.h"

namespace dsec::image {
namespace {

constexpr size_t kSector = 512;
constexpr std::string_view kConvert = "; convert it with \"qemu-img convert -O qcow2 FILE NEW\"";

Result<DiskFile> read_qcow2(std::string_view head) {
  const auto field = [&](size_t offset, size_t size) {
    return big_endian(head.substr(offset, size));
  };
  constexpr uint64_t kCorrupt = 2;
  constexpr uint64_t kExternalData = 4;
  const uint64_t version = field(4, 4);
  const uint64_t features = version == 3 ? field(72, 8) : 0;
  const std::pair<bool, std::string_view> faults[] = {
      {version != 2 && version != 3, "is of an unknown qcow version"},
      {field(8, 8) != 0, "names a backing file, and an image must be whole"},
      {(features & kExternalData) != 0, "keeps its data in another file"},
      {field(32, 4) != 0, "is encrypted"},
      {(features & kCorrupt) != 0, "is marked as corrupt"},
  };
  for (const auto& [found, fault] : faults) {
    if (found) {
      return fail(Code::invalid_request, "the disk ", fault, kConvert);
    }
  }
  return DiskFile{.virtual_bytes = field(24, 8), .is_qcow2 = true};
}

Failure cut_short() {
  return fail(Code::invalid_request, "the disk's file ends before its data does; copy it again");
}

// A boot sector may have code where a partition table would be, which then makes no sense.
Result<> check_raw_length(std::string_view head, uint64_t size) {
  uint64_t end = 0;
  for (size_t at = 446; at < 510; at += 16) {
    uint32_t place[2];  // The first sector, and how many.
    std::memcpy(place, &head[at + 8], sizeof place);
    if ((head[at] & 0x7f) != 0) {
      return {};
    }
    if (head[at + 4] != 0 && place[1] != UINT32_MAX) {
      end = std::max(end, (uint64_t{place[0]} + place[1]) * kSector);
    }
  }
  return end > size ? cut_short() : ok();
}

// Gives a qcow2 table's offsets, but for those of compressed clusters.
Result<std::vector<uint64_t>> read_table(int file, uint64_t size, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kOffsetBits = 0x00ff'ffff'ffff'fe00;
  constexpr uint64_t kCompressed = 1ULL << 62;
  if (offset > size || bytes > std::min(size - offset, 32 * kMiB)) {
    return cut_short();
  }
  std::string table(bytes, '\0');
  DSEC_CHECK(read_exactly(file, offset, table));
  std::vector<uint64_t> offsets;
  for (size_t at = 0; at < bytes; at += 8) {
    const uint64_t entry = big_endian(std::string_view(table).substr(at, 8));
    if ((entry & kCompressed) == 0 && (entry & kOffsetBits) != 0) {
      offsets.push_back(entry & kOffsetBits);
    }
  }
  return offsets;
}

Result<> check_qcow2_length(int file, std::string_view head, uint64_t size) {
  constexpr uint64_t kExtendedEntries = 16;  // Every other word is then no offset.
  const uint64_t cluster = 1ULL << std::clamp<uint64_t>(big_endian(head.substr(20, 4)), 9, 21);
  DSEC_TRY(tables, read_table(file, size, big_endian(head.substr(40, 8)),
                              8 * big_endian(head.substr(36, 4))));
  if (tables.size() * cluster > size) {
    return cut_short();
  }
  for (const uint64_t table : tables) {
    DSEC_TRY(clusters, read_table(file, size, table, cluster));
    if (!(head[7] == 3 && (head[79] & kExtendedEntries) != 0) &&
        std::ranges::any_of(clusters, [&](uint64_t offset) { return offset >= size; })) {
      return cut_short();
    }
  }
  return {};
}

std::optional<DiskFile> parse_name(std::string_view name) {
  const auto parts = split(name, '.');
  if (parts.size() != 3) {
    return std::nullopt;
  }
  const DiskFile file{parse_number<uint32_t>(parts[0]).value_or(0),
                      parse_number<uint64_t>(parts[1]).value_or(0), parts[2] == "qcow2"};
  const bool fits = file.virtual_bytes > 0 && file.virtual_bytes <= kMaxFileBytes;
  return fits && file.name() == name ? std::optional(file) : std::nullopt;
}

class DiskEntries final : public EntryReader {
 public:
  DiskEntries(const DiskFile& disk, Fd file, uint64_t size, Meter& meter)
      : entry_(Entry{cat(kDiskFolder, '/', disk.name()), {.mode = S_IFREG | 0444, .size = size}}),
        content_(std::move(file), size, meter) {}

  Result<std::optional<Entry>> next() override { return std::exchange(entry_, std::nullopt); }
  Result<Piece> read() override { return content_.read(); }

 private:
  std::optional<Entry> entry_;
  HostContent content_;
};

Result<std::vector<std::string>> names_in(LayerStack& stack, const StackPlace& folder) {
  std::vector<std::string> names;
  for (const StackPart& part : folder.parts) {
    DSEC_TRY(listed, stack.list(part));
    for (const StoredName& entry : listed) {
      names.emplace_back(entry.name);
    }
  }
  return names;
}

}  // namespace

bool is_disk(const Image& image) { return std::ranges::count(image.env, kDiskMark) > 0; }

std::string DiskFile::name() const {
  return cat(depth, '.', virtual_bytes, is_qcow2 ? ".qcow2" : ".raw");
}

Result<std::optional<DiskFile>> recognise_disk(std::string_view head, uint64_t size) {
  if (head.size() < kSector || head.substr(257).starts_with("ustar")) {
    return std::nullopt;
  }
  for (const std::string_view magic :
       {"KDMV", "# Disk DescriptorFile", "vhdxfile", "conectix", "<<< Oracle", "<<< QEMU"}) {
    if (head.starts_with(magic)) {
      return fail(Code::invalid_request, "the disk is neither qcow2 nor raw", kConvert);
    }
  }
  DiskFile disk{.virtual_bytes = size};
  if (head.starts_with("QFI\xfb")) {
    DSEC_TRY(qcow2, read_qcow2(head));
    disk = qcow2;
  } else if (head.substr(kSector - 2, 2) != "\x55\xaa" || size % kSector != 0) {
    return std::nullopt;
  }
  if (disk.virtual_bytes < kSector || disk.virtual_bytes > kMaxFileBytes) {
    return fail(Code::too_large, "the disk holds ", disk.virtual_bytes,
                " bytes; it must hold from ", kSector, " bytes to ", kMaxFileBytes / kGiB, " GiB");
  }
  return disk;
}

Result<bool> add_disk_layer(int file, uint64_t size, LayerBuilder& builder, Meter& meter) {
  std::string head(std::min<uint64_t>(size, kSector), '\0');
  DSEC_CHECK(read_exactly(file, 0, head));
  DSEC_TRY(disk, recognise_disk(head, size));
  if (!disk) {
    return false;
  }
  DSEC_CHECK(disk->is_qcow2 ? check_qcow2_length(file, head, size) : check_raw_length(head, size));
  meter.begin("reading the disk", size);
  DSEC_TRY(copy, own_fd(fcntl(file, F_DUPFD_CLOEXEC, 0), "dup"));
  DiskEntries entries(*disk, std::move(copy), size, meter);
  DSEC_CHECK(builder.add_layer(entries, Whiteouts::plain_names));
  return true;
}

Result<std::vector<DiskFile>> list_disk_files(const std::vector<Layer>& layers,
                                              const OpenLayer& open) {
  const auto refusal = fail(Code::invalid_request, "the image has files that are not a disk's; ",
                            "import the qcow2 or raw file itself");
  LayerStack stack(layers, open);
  DSEC_TRY(root, stack.root());
  DSEC_TRY(top, names_in(stack, root));
  DSEC_TRY(folder, stack.child(root, kDiskFolder));
  if (!folder.is_folder() || !std::cmp_equal(std::ranges::count(top, kDiskFolder), top.size())) {
    return refusal;
  }
  DSEC_TRY(names, names_in(stack, folder));
  std::vector<DiskFile> files(names.size());
  for (const std::string& name : names) {
    const auto file = parse_name(name);
    DSEC_TRY(place, stack.child(folder, name));
    if (!file || file->depth >= files.size() || files[file->depth].virtual_bytes != 0 ||
        !place.exists() || !S_ISREG(place.inode().mode) || (file->depth > 0 && !file->is_qcow2)) {
      return refusal;
    }
    files[file->depth] = *file;
  }
  return files.empty() ? Result<std::vector<DiskFile>>(refusal) : files;
}

}  // namespace dsec::image
