#include "audit/checkouts.h"

#include <algorithm>

#include "audit/paths.h"

namespace dsec::audit {
namespace {

// How much of the last path a version 4 entry drops.
size_t take_dropped(std::string_view& rest) {
  size_t dropped = 0;
  for (int bytes = 0; !rest.empty() && bytes < 4; ++bytes) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    dropped = (bytes == 0 ? 0 : (dropped + 1) << 7) | (byte & 0x7fU);
    if (byte < 0x80) {
      return dropped;
    }
  }
  return SIZE_MAX;
}

}  // namespace

std::map<std::string, std::string> parse_git_index(std::string_view bytes) {
  constexpr size_t kHeader = 12;
  constexpr size_t kHashAt = 40;
  constexpr size_t kFlagsAt = 60;
  constexpr size_t kMostPathBytes = 32 * kMiB;
  std::map<std::string, std::string> entries;
  if (bytes.size() < kHeader || !bytes.starts_with("DIRC")) {
    return entries;
  }
  const bool is_compressed = big_endian(bytes.substr(4, 4)) == 4;
  uint64_t count = big_endian(bytes.substr(8, 4));
  bytes.remove_prefix(kHeader);
  std::string path;
  for (size_t total = 0; count > 0 && bytes.size() > kFlagsAt + 4 && total < kMostPathBytes;
       --count) {
    const bool is_extended = (bytes[kFlagsAt] & 0x40) != 0;
    std::string_view rest = bytes.substr(kFlagsAt + (is_extended ? 4 : 2));
    const size_t dropped = is_compressed ? take_dropped(rest) : path.size();
    const size_t end = rest.find('\0');
    if (dropped > path.size() || end == std::string_view::npos) {
      break;
    }
    path.replace(path.size() - dropped, dropped, rest.substr(0, end));
    total += path.size();
    entries[path] = bytes.substr(kHashAt, 20);
    const size_t size = bytes.size() - rest.size() + end + 1;
    bytes.remove_prefix(std::min(is_compressed ? size : (size + 7) / 8 * 8, bytes.size()));
  }
  return entries;
}

// A line is "OLD NEW NAME <MAIL> SECONDS ZONE\tACTION: ...". The seconds follow GIT_COMMITTER_DATE,
// so for the last line the file's own time counts too.
bool has_move_after(std::string_view reflog, int64_t logged_us, int64_t at_us, bool in_place) {
  constexpr int64_t kLongestMoveS = 120;
  const int64_t at_s = at_us / 1'000'000;
  const auto is_soon = [&](int64_t seconds) {
    return seconds >= at_s - 1 && seconds <= at_s + kLongestMoveS;
  };
  const auto lines = split(trim(reflog), '\n');
  for (const std::string_view& line : lines) {
    const size_t tab = line.find('\t');
    const auto words = split(line.substr(0, tab), ' ');
    const std::string_view action = tab == std::string_view::npos ? "" : line.substr(tab + 1);
    const std::string_view verb = action.substr(0, action.find_first_of(": "));
    if (words.size() > 2 && is_among(verb, "checkout reset merge rebase pull") &&
        (words[0] != words[1] || (in_place && verb == "reset")) &&
        (is_soon(parse_number<int64_t>(words[words.size() - 2]).value_or(0)) ||
         (&line == &lines.back() && is_soon(logged_us / 1'000'000)))) {
      return true;
    }
  }
  return false;
}

// Git touches an object that it would have written again, so the lowest copy tells its age. The
// change time does not, since a local clone links to every object.
bool Checkouts::is_agents(const std::string& path) {
  if (trees_.original(path).exists()) {
    return false;
  }
  timespec written{};
  if (const image::StackPlace lower = trees_.lower(path); lower.exists()) {
    written = lower.inode().mtime;
  } else if (const auto upper = trees_.upper(path)) {
    written = upper->status().st_mtim;
  }
  return std::pair(written.tv_sec, written.tv_nsec / 1000) >
         std::pair(begun_us_ / 1'000'000, begun_us_ % 1'000'000);
}

std::optional<std::string> Checkouts::read_old_packs(const std::string& folder) {
  constexpr size_t kMostBytes = 16 * kMiB;
  const auto is_new_index = [&](const std::string& name) {
    return name.ends_with(".idx") && is_agents(cat(folder, '/', name));
  };
  const auto upper = trees_.upper(folder);
  if (!(upper && std::ranges::any_of(trees_.list(*upper), is_new_index)) &&
      std::ranges::none_of(trees_.list(trees_.lower(folder)), is_new_index)) {
    return std::nullopt;
  }
  std::string indexes;
  for (const std::string& name : trees_.list(trees_.original(folder))) {
    if (name.ends_with(".idx") && indexes.size() < kMostBytes) {
      const image::StackPlace index = trees_.original(cat(folder, '/', name));
      indexes += trees_.read(index, kMostBytes - indexes.size()).value_or("");
    }
  }
  return indexes;
}

const Checkouts::Repository* Checkouts::repository_at(std::string_view folder) {
  constexpr size_t kMostRepositories = 8;
  constexpr size_t kRecent = 16 * kKiB;
  if (const auto known = repositories_.find(folder); known != repositories_.end()) {
    return &known->second;
  }
  const std::string reflog = cat(folder, "/.git/logs/HEAD");
  const int64_t logged_us = trees_.changed_at(reflog);
  if (logged_us <= begun_us_ || repositories_.size() == kMostRepositories) {
    return nullptr;
  }
  const std::string text = trees_.read_upper(reflog, 4 * kMiB);
  Repository& repository = repositories_[std::string(folder)];
  repository.logged_us = logged_us;
  repository.reflog = text.substr(text.size() - std::min(text.size(), kRecent));
  repository.index = parse_git_index(trees_.read_upper(cat(folder, "/.git/index"), 32 * kMiB));
  repository.old_packs = read_old_packs(cat(folder, "/.git/objects/pack"));
  return &repository;
}

bool Checkouts::explains(std::string_view path, const image::SandboxFile* file, int64_t at_us) {
  std::string_view top = folder_of(path);
  while (!top.empty() && repository_at(top) == nullptr) {
    top = folder_of(top);
  }
  const Repository* found = repository_at(top);
  if (found == nullptr || found->index.empty() ||
      !has_move_after(found->reflog, found->logged_us, at_us > 0 ? at_us : found->logged_us,
                      file != nullptr)) {
    return false;
  }
  const Repository& repository = *found;
  const auto entry = repository.index.find(std::string(path.substr(top.size() + 1)));
  if (file == nullptr || entry == repository.index.end()) {
    return file == nullptr && entry == repository.index.end();
  }
  const auto content = trees_.read(*file, 64 * kMiB);
  if (!content ||
      digest_of(Hash::sha1, cat("blob ", content->size(), '\0', *content)) != entry->second) {
    return false;
  }
  const std::string name = to_hex(entry->second);
  const std::string object = cat(top, "/.git/objects/", name.substr(0, 2), '/', name.substr(2));
  const auto loose = trees_.upper(object);
  if ((loose && S_ISREG(loose->status().st_mode)) || trees_.original(object).exists() ||
      trees_.lower(object).exists()) {
    return !is_agents(object);
  }
  return !repository.old_packs || repository.old_packs->find(entry->second) != std::string::npos;
}

}  // namespace dsec::audit
