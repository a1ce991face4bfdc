#include "audit/packages.h"

#include <algorithm>

#include "audit/paths.h"
#include "base/crypto.h"

namespace dsec::audit {
namespace {

const std::string kDpkg = "/var/lib/dpkg";

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (; digits.size() >= 2; digits.remove_prefix(2)) {
    bytes += static_cast<char>(parse_number<uint8_t>(digits.substr(0, 2), 16).value_or(0));
  }
  return bytes;
}

std::string from_url_base64(std::string text) {
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  text.append((4 - text.size() % 4) % 4, '=');
  return from_base64(text).value_or("");
}

// Splitting first would take sixteen times the memory for a file of line ends.
template <class Visit>
void for_each_line(std::string_view text, Visit visit) {
  constexpr size_t kMostLines = 500'000;
  for (size_t count = 0; !text.empty() && count < kMostLines; ++count) {
    const size_t end = std::min(text.find('\n'), text.size());
    if (end <= 2 * image::kMaxPathBytes) {
      visit(text.substr(0, end));
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

}  // namespace

std::vector<Claim> claims_in_record(std::string_view text, std::string_view site_folder) {
  constexpr std::string_view kHashed = ",sha256=";
  constexpr size_t kMostPathBytes = 64 * kMiB;  // A short line makes a long path in a deep folder.
  std::vector<Claim> claims;
  size_t path_bytes = 0;
  for_each_line(text, [&](std::string_view line) {
    const size_t hash_at = line.rfind(kHashed);
    if (hash_at == std::string_view::npos || path_bytes > kMostPathBytes) {
      return;
    }
    std::string_view path = line.substr(0, hash_at);
    if (path.size() > 1 && path.starts_with('"') && path.ends_with('"')) {
      path = path.substr(1, path.size() - 2);
    }
    const std::string_view rest = line.substr(hash_at + kHashed.size());
    std::string digest = from_url_base64(std::string(rest.substr(0, rest.find(','))));
    if (!digest.empty()) {
      claims.push_back({resolved(site_folder, path), Hash::sha256, std::move(digest)});
      path_bytes += claims.back().path.size();
    }
  });
  return claims;
}

std::vector<Claim> claims_in_md5sums(std::string_view text) {
  std::vector<Claim> claims;
  for_each_line(text, [&](std::string_view line) {
    if (line.size() > 34 && line.substr(32, 2) == "  ") {
      claims.push_back({resolved("", line.substr(34)), Hash::md5, from_hex(line.substr(0, 32))});
    }
  });
  return claims;
}

// Configuration files are not in md5sums. They are listed as " PATH MD5".
std::vector<Claim> claims_in_dpkg_status(std::string_view text) {
  std::vector<Claim> claims;
  for_each_line(text, [&](std::string_view line) {
    const size_t space = line.rfind(' ');
    if (line.starts_with(" /etc/") && space > 0 && line.size() - space == 33) {
      claims.push_back(
          {std::string(line.substr(1, space - 1)), Hash::md5, from_hex(line.substr(space + 1))});
    }
  });
  return claims;
}

bool Packages::notice(std::string_view path, const struct stat& status) {
  const std::string_view name = base_of(path);
  const bool is_record = path.ends_with(".dist-info/RECORD");
  const bool is_history = path.ends_with("/conda-meta/history");
  const bool is_uninstalled = S_ISCHR(status.st_mode) && name.ends_with("-info");
  if (is_record) {
    records_.emplace_back(path);
  } else if (is_history) {
    conda_runs_.emplace(folder_of(folder_of(path)), changed_at_us(status));
  }
  if (is_record || is_history || is_uninstalled) {
    last_run_us_ = std::max(last_run_us_, changed_at_us(status));
  }
  pip_runs_ = pip_runs_ || (S_ISDIR(status.st_mode) && name.starts_with("pip-install-"));
  return is_record || is_history;
}

void Packages::add(std::vector<Claim> claims, int64_t at_us) {
  for (Claim& claim : claims) {
    // dpkg names files by where they were before /usr was merged.
    const std::string_view top = std::string_view(claim.path).substr(0, claim.path.find('/', 1));
    std::string path = is_among(top, "/bin /sbin /lib /lib64") ? "/usr" + claim.path : claim.path;
    const uint64_t cost = 2 * path.size() + 160;
    if (cost > bytes_left_) {
      has_too_many_ = true;
      return;
    }
    bytes_left_ -= cost;
    claims_.emplace(std::move(path), Dated{std::move(claim), at_us});
  }
}

// A sparse file costs its maker nothing, so all the records share one budget.
std::string Packages::read_record(const std::string& path) {
  std::string text = has_too_many_ ? "" : trees_.read_upper(path);
  has_too_many_ = has_too_many_ || text.size() > text_left_;
  text_left_ -= std::min<uint64_t>(text.size(), text_left_);
  return text;
}

void Packages::load() {
  if (std::exchange(loaded_, true)) {
    return;
  }
  load_dpkg();
  for (const std::string& record : records_) {
    if (const std::string text = read_record(record); !text.empty()) {
      add(claims_in_record(text, folder_of(folder_of(record))), trees_.changed_at(record));
    }
  }
}

void Packages::load_dpkg() {
  const auto info = trees_.upper(kDpkg + "/info");
  if (!info) {
    return;
  }
  const int64_t finished_us = trees_.changed_at(kDpkg + "/status");
  add(claims_in_dpkg_status(read_record(kDpkg + "/status")), 0);
  for (const std::string& name : trees_.list(*info)) {
    const std::string path = cat(kDpkg, "/info/", name);
    if (name.ends_with(".md5sums")) {
      add(claims_in_md5sums(read_record(path)), trees_.changed_at(path));
    } else if (name.ends_with(".list")) {
      std::vector<Claim> listed;
      for_each_line(read_record(path),
                    [&](std::string_view line) { listed.push_back({std::string(line)}); });
      add(std::move(listed), finished_us);
    }
  }
}

// Neither keeps hashes of files where they are cheap to find. npm replaces a package whole, and
// conda writes its history last.
bool Packages::is_of_npm_or_conda(std::string_view path, int64_t at_us) {
  constexpr std::string_view kModules = "/node_modules/";
  constexpr int64_t kInstallUs = 120'000'000;
  if (const size_t modules = path.rfind(kModules); modules != std::string_view::npos) {
    const size_t name_at = modules + kModules.size();
    size_t end = path.find('/', name_at);
    const std::string_view name = path.substr(name_at, end - name_at);
    end = name.starts_with('@') && end != std::string_view::npos ? path.find('/', end + 1) : end;
    // npm has only links in .bin. pnpm writes scripts there, and its own state with them.
    const std::string witness = name == ".bin" ? cat(path.substr(0, name_at), ".modules.yaml")
                                               : cat(path.substr(0, end), "/package.json");
    return is_among(name, ".cache .prisma .vite .vite-temp") ||
           std::abs(trees_.changed_at(witness) - at_us) < kInstallUs;
  }
  while (!path.empty()) {
    path = folder_of(path);
    if (const auto run = conda_runs_.find(path); run != conda_runs_.end() && run->second >= at_us) {
      return true;
    }
  }
  return false;
}

Packages::Word Packages::word_on(const std::string& path, const image::SandboxFile& file,
                                 bool hastily) {
  load();
  const int64_t at_us = changed_at_us(file.status());
  const bool is_link = S_ISLNK(file.status().st_mode);
  std::optional<std::string> content;
  Word word = Word::unclaimed;
  for (const std::string& name : {path, "/usr" + path}) {
    for (auto [found, end] = claims_.equal_range(name); found != end; ++found) {
      const auto& [claim, claimed_us] = found->second;
      if (claim.digest.empty()) {
        if (is_link && at_us <= claimed_us) {
          return Word::intact;
        }
        continue;
      }
      if (hastily && at_us < claimed_us) {
        return Word::intact;
      }
      content = content || is_link ? std::move(content) : trees_.read(file);
      if (content && digest_of(claim.hash, *content) == claim.digest) {
        return Word::intact;
      }
      word = Word::altered;
    }
  }
  const bool is_huge = std::cmp_greater(file.status().st_size, Trees::kLargestFile);
  if (word == Word::altered && is_huge && has_any_run_since(at_us)) {
    return Word::intact;
  }
  return word == Word::unclaimed && is_of_npm_or_conda(path, at_us) ? Word::intact : word;
}

bool Packages::has_dpkg_run_since(int64_t at_us) {
  return trees_.changed_at(kDpkg + "/status") >= std::max<int64_t>(at_us, 1);
}

bool Packages::has_any_run_since(int64_t at_us) {
  // pip removes a package's record before its programs, or after them.
  constexpr int64_t kRemovalUs = 10'000'000;
  const int64_t since_us = std::max<int64_t>(at_us - kRemovalUs, 1);
  return last_run_us_ >= since_us || has_dpkg_run_since(since_us);
}

bool Packages::is_installing() {
  const auto updates = trees_.upper(kDpkg + "/updates");
  return pip_runs_ || (updates && !trees_.list(*updates).empty());
}

}  // namespace dsec::audit
