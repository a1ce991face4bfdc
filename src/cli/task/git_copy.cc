#include "cli/task/git_copy.h"

#include "cli/file_stream.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kMostAlternates = 16;

std::string beside(const std::string& folder, std::string_view path) {
  return cat(path.starts_with('/') ? "" : folder + "/", path);
}

}  // namespace

Result<GitFiles> GitCopy::fetch_folder(const std::string& folder) {
  DSEC_TRY(spool, make_temporary_file());
  std::vector<std::tuple<std::string, uint64_t, uint64_t>> extents;
  uint64_t length = 0;
  DSEC_CHECK(runner_.walk(sandbox_, folder, [&](const SeenFile& file, const auto& read) {
    const std::string name = file.path.substr(std::min(folder.size() + 1, file.path.size()));
    if (file.size == 0 || name.starts_with("lfs/") || name.starts_with("modules/")) {
      return ok();
    }
    const uint64_t start = length;
    auto copied = read([&](std::string_view piece) {
      length += piece.size();
      return write_all(spool.get(), piece);
    });
    extents.emplace_back(name, start, length - start);
    return copied;
  }));
  GitFiles files;
  if (length == 0) {
    return files;
  }
  DSEC_TRY(mapping, Mapping::of(spool.get(), length, PROT_READ));
  for (const auto& [name, start, size] : extents) {
    files[name] = mapping.bytes().substr(start, size);
  }
  mappings_.push_back(std::move(mapping));
  return files;
}

Result<GitRepository> GitCopy::fetch(const std::string& folder) {
  DSEC_TRY(head, runner_.read(sandbox_, folder + "/HEAD", 4 * kKiB));
  DSEC_TRY(common, runner_.read(sandbox_, folder + "/commondir", 4 * kKiB));
  const std::string main = common ? beside(folder, trim(*common)) : folder;
  DSEC_TRY(files, fetch_folder(main));
  GitRepository repository{head.value_or(""), std::move(files)};
  std::vector<std::string> stores{main + "/objects"};
  for (size_t index = 0; index < std::min(stores.size(), kMostAlternates); ++index) {
    const std::string store = stores[index];
    if (index > 0) {
      DSEC_TRY(borrowed, fetch_folder(store));
      repository.alternates.push_back(std::move(borrowed));
    }
    DSEC_TRY(list, runner_.read(sandbox_, store + "/info/alternates", 64 * kKiB));
    const std::string lines = list.value_or("");
    for (const std::string_view line : split(lines, '\n')) {
      if (!trim(line).empty() && !line.starts_with('#')) {
        stores.push_back(beside(store, trim(line)));
      }
    }
  }
  return repository;
}

}  // namespace dsec::cli
