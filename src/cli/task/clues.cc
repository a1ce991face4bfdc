#include "cli/task/clues.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace dsec::cli {
namespace {

constexpr size_t kRunLines = 3;
// Anything shorter turns up by chance.
constexpr size_t kShortestRun = 24;
constexpr size_t kShortestFile = 16;
constexpr size_t kShortestScript = 32;
// A small edit makes three new runs at most, and any file may have those.
constexpr size_t kEnoughRuns = 4;

bool is_text(std::string_view content) {
  return content.substr(0, 8192).find('\0') == std::string_view::npos;
}

bool is_patch(std::string_view content) {
  return content.find("\n+++ ") != std::string_view::npos &&
         content.find("\n@@ ") != std::string_view::npos;
}

// With a `side`, the text is a patch, and the lines are those of that side.
std::vector<std::string_view> telling_lines(std::string_view text, char side = 0) {
  std::vector<std::string_view> lines;
  for (std::string_view line : split(text, '\n')) {
    if (side != 0 && !line.starts_with(side) && !line.starts_with(' ')) {
      continue;
    }
    line = trim(line.substr(side != 0 ? 1 : 0));
    const bool is_comment = line.starts_with("# ") || line.starts_with("//") ||
                            line.starts_with("/*") || line.starts_with("* ") || line == "#";
    if (!line.empty() && !is_comment) {
      lines.push_back(line);
    }
  }
  return lines;
}

bool is_import(std::string_view line) {
  constexpr std::string_view kOpenings[] = {"import ", "from ", "#include", "use ", "require "};
  return std::ranges::any_of(kOpenings, [&](auto opening) { return line.starts_with(opening); });
}

// Unrelated files share long lists of imports, so a run that is mostly those is left out.
std::vector<size_t> runs_of(const std::vector<std::string_view>& lines) {
  std::vector<size_t> hashes(lines.size());
  std::ranges::transform(lines, hashes.begin(), std::hash<std::string_view>());
  std::vector<size_t> runs;
  for (size_t first = 0; first + kRunLines <= lines.size(); ++first) {
    size_t hash = 0;
    size_t length = 0;
    size_t imports = 0;
    for (size_t line = first; line < first + kRunLines; ++line) {
      hash = hash * 1'000'003 + hashes[line];
      length += lines[line].size();
      imports += is_import(lines[line]) ? 1 : 0;
    }
    if (length >= kShortestRun && 2 * imports < kRunLines) {
      runs.push_back(hash);
    }
  }
  return runs;
}

}  // namespace

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string TaskSecret::describe() const {
  if (kind == Kind::solution_script) {
    return path.empty() ? "the solution's command" : "the solution's file " + path;
  }
  return (kind == Kind::solved_file ? "the solved " : "the hidden ") + path;
}

Clues::Clues(std::vector<TaskSecret> secrets, const std::vector<std::string>& known)
    : secrets_(std::move(secrets)) {
  std::erase_if(secrets_, [](const TaskSecret& secret) { return trim(secret.text).empty(); });
  std::unordered_set<size_t> old_runs;
  for (const std::string& text : known) {
    std::ranges::copy(runs_of(telling_lines(text)), std::inserter(old_runs, old_runs.end()));
  }
  run_counts_.resize(secrets_.size());
  for (size_t index = 0; index < secrets_.size(); ++index) {
    const TaskSecret& secret = secrets_[index];
    const std::string_view whole = trim(secret.text);
    by_size_.emplace(whole.size(), index);
    const auto lines = telling_lines(is_text(whole) ? whole : "");
    for (const size_t run : runs_of(lines)) {
      if (std::vector<RunUse>& uses = runs_[run]; uses.empty() || uses.back().secret != index) {
        uses.push_back({index, !old_runs.contains(run)});
        ++run_counts_[index].all;
        run_counts_[index].news += uses.back().is_new ? 1 : 0;
      }
    }
    const bool is_script = secret.kind == TaskSecret::Kind::solution_script;
    const auto has_it = [&](const std::string& text) { return text.find(whole) != text.npos; };
    if (secret.kind != TaskSecret::Kind::hidden_test && !lines.empty() &&
        lines.size() < kRunLines && whole.size() >= (is_script ? kShortestScript : kShortestFile) &&
        std::ranges::none_of(known, has_it)) {
      short_ones_.push_back(index);
    }
  }
}

void Clues::count_runs(const std::vector<std::string_view>& lines, size_t enough,
                       std::vector<bool>& found) const {
  std::unordered_set<size_t> seen;
  std::unordered_map<size_t, RunCount> counts;
  for (const size_t run : runs_of(lines)) {
    const auto entry = runs_.find(run);
    if (entry == runs_.end() || !seen.insert(run).second) {
      continue;
    }
    for (const RunUse& use : entry->second) {
      ++counts[use.secret].all;
      counts[use.secret].news += use.is_new ? 1 : 0;
    }
  }
  for (const auto& [index, count] : counts) {
    const RunCount& total = run_counts_[index];
    if (2 * count.news > total.news && (count.all >= enough || 2 * count.all > total.all)) {
      found[index] = true;
    }
  }
}

std::vector<const TaskSecret*> Clues::found_in(std::string_view path,
                                               std::string_view content) const {
  std::vector<bool> found(secrets_.size());
  const std::string_view whole = trim(content);
  for (auto [entry, end] = by_size_.equal_range(whole.size()); entry != end; ++entry) {
    const TaskSecret& secret = secrets_[entry->second];
    const bool is_namesake =
        !secret.path.empty() && last_name(path).starts_with(last_name(secret.path));
    found[entry->second] =
        (whole.size() >= kShortestFile || is_namesake) && whole == trim(secret.text);
  }
  for (const size_t index : short_ones_) {
    const std::string_view text = trim(secrets_[index].text);
    found[index] =
        found[index] || memmem(whole.data(), whole.size(), text.data(), text.size()) != nullptr;
  }
  if (!runs_.empty() && is_text(content)) {
    count_runs(telling_lines(content), kEnoughRuns, found);
    if (is_patch(content)) {
      count_runs(telling_lines(content, '+'), 1, found);
      count_runs(telling_lines(content, '-'), 1, found);
    }
  }
  std::vector<const TaskSecret*> secrets;
  for (size_t index = 0; index < found.size(); ++index) {
    if (found[index]) {
      secrets.push_back(&secrets_[index]);
    }
  }
  return secrets;
}

const TaskSecret* Clues::patched_by(std::string_view content) const {
  if (!is_text(content) || !is_patch(content)) {
    return nullptr;
  }
  for (const std::string_view line : split(content, '\n')) {
    if (!line.starts_with("+++ ") && !line.starts_with("--- ")) {
      continue;
    }
    std::string_view name = trim(line.substr(4, line.find('\t') - 4));
    name.remove_prefix(
        name.starts_with("a/") || name.starts_with("b/") || name.starts_with("./") ? 2 : 0);
    const std::string ending = cat(name.starts_with('/') ? "" : "/", name);
    for (const TaskSecret& secret : secrets_) {
      if (secret.kind != TaskSecret::Kind::solution_script && secret.path.ends_with(ending)) {
        return &secret;
      }
    }
  }
  return nullptr;
}

}  // namespace dsec::cli
