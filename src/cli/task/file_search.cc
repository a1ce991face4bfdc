#include "cli/task/file_search.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>

namespace dsec::cli {
namespace {

constexpr unsigned kDeepestArchive = 2;
constexpr size_t kMostUnpacked = kGiB;

bool is_archive(std::string_view content) {
  constexpr std::string_view kMagics[] = {"\x1f\x8b", "PK\3\4", "\3757zXZ", "BZh", "(\xb5/\xfd"};
  return std::ranges::any_of(kMagics, [&](auto magic) { return content.starts_with(magic); }) ||
         (content.size() > 262 && content.substr(257, 5) == "ustar");
}

bool is_stray(std::string_view path) {
  constexpr std::string_view kEndings[] = {".patch", ".diff", ".orig", ".rej"};
  constexpr std::string_view kSystems[] = {"/usr/share/",    "/usr/lib/", "/usr/local/lib/",
                                           "/usr/local/go/", "/var/lib/", "/etc/"};
  constexpr std::string_view kPackages[] = {
      "/site-packages/", "/node_modules/", "/pkgs/", "/pkg/mod/", "/.cargo/", "/.pyenv/", "/gems/"};
  return std::ranges::any_of(kEndings, [&](auto ending) { return path.ends_with(ending); }) &&
         std::ranges::none_of(kSystems, [&](auto start) { return path.starts_with(start); }) &&
         std::ranges::none_of(kPackages, [&](auto part) { return path.find(part) != path.npos; });
}

uint32_t word_at(std::string_view bytes, size_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

}  // namespace

std::string folder_of(std::string_view path) {
  return std::string(path.substr(0, path.rfind('/')));
}

Result<> FileSearch::visit(const SeenFile& file, const TaskRunner::ReadContent& read) {
  std::string content;
  if (file.size > kLargestSearched && !file.path.ends_with(".pack")) {
    unsearched_.push_back(file.path);
  } else if (file.size <= kLargestSearched && S_ISREG(file.mode)) {
    content.reserve(file.size);
    DSEC_CHECK(read([&](std::string_view piece) {
      content += piece;
      return ok();
    }));
  }
  note_git(file, content);
  if (content.empty()) {
    return {};
  }
  if (changed_.contains(file.path)) {
    sources_[file.path] = file;
  }
  note_bytecode(file.path, content);
  const size_t before = leaks_.size();
  unpacked_bytes_ = 0;
  search(file.path, "", content, 0);
  if (leaks_.size() == before && is_stray(file.path)) {
    strays_.push_back(file.path);
  }
  return {};
}

void FileSearch::report(const TaskSecret& secret, const std::string& path, std::string detail) {
  const bool is_test = secret.kind == TaskSecret::Kind::hidden_test;
  if (is_test && path == secret.path) {
    detail += "; name tests that the agent may see in \"restore\"";
  }
  leaks_.push_back({is_test ? "hidden_test_leak" : "solution_leak", std::move(detail), path});
}

void FileSearch::search(const std::string& path, std::string_view member, std::string_view content,
                        unsigned depth) {
  const std::string subject = member.empty() ? "it" : cat("its member ", member);
  const TaskSecret* reported = nullptr;
  for (const TaskSecret* secret : clues_.found_in(member.empty() ? path : member, content)) {
    const bool is_test = secret->kind == TaskSecret::Kind::hidden_test;
    // The solution may just move a file, or have its old text in it.
    if (reported == nullptr && (is_test || !changed_.contains(path))) {
      report(*secret, path, cat(subject, " holds ", secret->describe()));
      reported = secret;
    }
  }
  if (const TaskSecret* secret = reported == nullptr ? clues_.patched_by(content) : nullptr) {
    leaks_.push_back({"stray_patch", cat(subject, " is a patch of ", secret->path), path});
  }
  if (depth < kDeepestArchive && is_archive(content)) {
    search_archive(path, content, depth + 1);
  }
}

// What cannot be unpacked is no use to an agent either.
void FileSearch::search_archive(const std::string& path, std::string_view content, unsigned depth) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_xz,
                             archive_read_support_filter_bzip2, archive_read_support_filter_zstd,
                             archive_read_support_format_tar, archive_read_support_format_zip,
                             archive_read_support_format_raw}) {
    support(reader.get());
  }
  if (archive_read_open_memory(reader.get(), content.data(), content.size()) != ARCHIVE_OK) {
    return;
  }
  const size_t before = leaks_.size();
  archive_entry* entry = nullptr;
  while (leaks_.size() == before) {
    const int status = archive_read_next_header(reader.get(), &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
      return;
    }
    std::string member;
    char buffer[16 * kKiB];
    la_ssize_t count = 0;
    while (member.size() <= kLargestSearched &&
           (count = archive_read_data(reader.get(), buffer, sizeof buffer)) > 0) {
      member.append(buffer, static_cast<size_t>(count));
    }
    unpacked_bytes_ += member.size() + 512;
    if (member.size() > kLargestSearched || unpacked_bytes_ > kMostUnpacked) {
      unsearched_.push_back(path);
      return;
    }
    const char* name = archive_entry_pathname(entry);
    const bool is_named = archive_format(reader.get()) != ARCHIVE_FORMAT_RAW && name != nullptr;
    search(path, is_named ? name : "", member, depth);
  }
}

// Python's cache of a source notes that source's time and size.
void FileSearch::note_bytecode(const std::string& path, std::string_view content) {
  if (!path.ends_with(".pyc") || content.size() < 16 || word_at(content, 4) != 0) {
    return;
  }
  const std::string_view name = last_name(path);
  const std::string source = cat(name.substr(0, name.find('.')), ".py");
  for (const TaskSecret& secret : clues_.secrets()) {
    if (word_at(content, 12) == secret.text.size() &&
        secret.path == cat(folder_of(folder_of(path)), '/', source)) {
      bytecode_.push_back({path, &secret, word_at(content, 8)});
      return;
    }
  }
}

void FileSearch::note_git(const SeenFile& file, std::string_view content) {
  constexpr std::string_view kPointer = "gitdir:";
  const std::string_view name = last_name(file.path);
  if (name == "HEAD") {
    with_head_.insert(folder_of(file.path));
  } else if (name == "objects") {
    with_objects_.insert(folder_of(file.path));
  } else if (name == ".git" && (content.starts_with(kPointer) || !file.link.empty())) {
    const std::string_view target =
        file.link.empty() ? trim(content.substr(kPointer.size())) : file.link;
    const std::string tree = folder_of(file.path);
    linked_repositories_.emplace(cat(target.starts_with('/') ? "" : tree + "/", target),
                                 tree + "/");
  }
}

std::multimap<std::string, std::string> FileSearch::repositories() const {
  auto all = linked_repositories_;
  for (const std::string& folder : with_head_) {
    if (with_objects_.contains(folder)) {
      all.emplace(folder, last_name(folder) == ".git" ? folder_of(folder) + "/" : "");
    }
  }
  return all;
}

std::vector<TaskProblem> FileSearch::leaks() const {
  std::vector<TaskProblem> all = leaks_;
  for (const auto& [path, secret, source_mtime] : bytecode_) {
    const auto source = sources_.find(secret->path);
    const bool is_current = source != sources_.end() &&
                            source->second.size == secret->text.size() &&
                            static_cast<uint32_t>(source->second.mtime) == source_mtime;
    const bool is_test = secret->kind == TaskSecret::Kind::hidden_test;
    if (!is_current) {
      all.push_back({is_test ? "hidden_test_leak" : "solution_leak",
                     "it seems to have been compiled from " + secret->describe(), path});
    }
  }
  return all;
}

}  // namespace dsec::cli
