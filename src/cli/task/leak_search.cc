#include "cli/task/leak_search.h"

#include <sys/stat.h>

#include <algorithm>

#include "cli/display.h"
#include "cli/image_calls.h"
#include "cli/task/file_search.h"
#include "cli/task/git_copy.h"
#include "image/glob_set.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestSecret = 4 * kMiB;
constexpr size_t kMostSecrets = 2000;
constexpr size_t kMostLeaks = 50;

using SecretKind = TaskSecret::Kind;

// Tools write these, and every sandbox has the last three.
bool is_by_product(std::string_view path) {
  const std::string whole = cat(path, '/');
  const auto is_in = [&](std::string_view folder) { return whole.find(folder) != whole.npos; };
  return is_in("/.git/") || is_in("/__pycache__/") || is_in("/.pytest_cache/") ||
         path == "/etc/hosts" || path == "/etc/hostname" || path == "/etc/resolv.conf";
}

TaskProblem unchecked(std::string_view what) {
  return {"unchecked", cat(what, " changes too many paths to list, so leaks may have been missed")};
}

// The file at `path`, or all under it.
Result<> gather_secrets(TaskRunner& runner, const std::string& sandbox, const std::string& path,
                        SecretKind kind, std::vector<TaskSecret>& secrets) {
  const auto is_wanted = [&](const std::string& name) {
    return secrets.size() < kMostSecrets && !is_by_product(name);
  };
  if (!is_wanted(path)) {
    return {};
  }
  DSEC_TRY(text, runner.read(sandbox, path, kLargestSecret));
  if (text) {
    secrets.push_back({kind, path, std::move(*text)});
    return {};
  }
  DSEC_CHECK(runner.walk(sandbox, path, [&](const SeenFile& file, const auto& read) {
    if (!S_ISREG(file.mode) || file.size > kLargestSecret || !is_wanted(file.path)) {
      return ok();
    }
    secrets.push_back({kind, file.path});
    return read([&](std::string_view piece) {
      secrets.back().text += piece;
      return ok();
    });
  }));
  return {};
}

// A layer is read by itself. An image may share most of its files with the base, so it is put on
// that, and only what then differs is hidden.
Result<> gather_hidden_layer(TaskRunner& runner, const std::string& name,
                             std::vector<TaskSecret>& secrets, std::vector<TaskProblem>& problems) {
  DSEC_TRY(image, inspect_image(runner.api(), name));
  const bool is_layer = text_at(image, "kind") == "layer";
  DSEC_TRY(sandbox, is_layer ? runner.start_reader(name) : runner.start_reader("", {name}));
  const ChangedPaths all{.paths = {"/"}};
  DSEC_TRY(changed, is_layer ? all : runner.changed_paths(sandbox, true));
  if (changed.is_cut_short) {
    problems.push_back(unchecked("the hidden image " + quote(name)));
  }
  for (const std::string& path : changed.paths) {
    DSEC_CHECK(gather_secrets(runner, sandbox, path, SecretKind::hidden_test, secrets));
  }
  return runner.remove(sandbox);
}

Result<std::vector<TaskSecret>> all_secrets(TaskRunner& runner, std::vector<TaskSecret> solved,
                                            std::vector<TaskProblem>& problems) {
  const TaskSpec& task = runner.task();
  std::vector<TaskSecret> secrets;
  const json::object& hidden = object_at(task.verifier, "files");
  for (const auto& file : hidden) {
    secrets.push_back({SecretKind::hidden_test, file.key(), text_at(hidden, file.key())});
  }
  for (const std::string& layer : texts_at(task.verifier, "layers")) {
    DSEC_CHECK(gather_hidden_layer(runner, layer, secrets, problems));
  }
  std::ranges::move(solved, std::back_inserter(secrets));
  for (const auto& file : task.solution.files) {
    secrets.push_back(
        {SecretKind::solution_script, file.key(), text_at(task.solution.files, file.key())});
  }
  for (const char* field : {"command", "stdin"}) {
    secrets.push_back({SecretKind::solution_script, "", text_at(task.solution.command, field)});
  }
  return secrets;
}

// Those in which the agent works. A tool's own checkout has its own branches, and is no leak.
bool is_tasks_repository(const std::string& tree, const TaskSpec& task, const SolvedWork& work) {
  const std::vector<std::string> kept = texts_at(task.verifier, "keep");
  const auto is_within = [&](const std::string& path) { return (path + "/").starts_with(tree); };
  const auto holds_it = [&](const std::string& path) {
    return path != "/" && tree.starts_with(path.ends_with('/') ? path : path + "/");
  };
  return !tree.empty() &&
         (is_within(text_at(task.sandbox, "workdir")) || std::ranges::any_of(kept, is_within) ||
          std::ranges::any_of(kept, holds_it) || std::ranges::any_of(work.changed, is_within));
}

// Adds the files that it tracks to `tracked`.
Result<> search_repository(GitCopy& copy, const std::string& folder, const std::string& tree,
                           const Clues& clues, bool is_tasks, std::vector<TaskProblem>& leaks,
                           std::set<std::string>& tracked) {
  DSEC_TRY(repository, copy.fetch(folder));
  const auto report = inspect_repository(repository, clues, is_tasks);
  const std::string place = tree.empty() ? folder : tree + ".git";
  if (!report) {
    if (is_tasks) {
      leaks.push_back({"git_leak", "it cannot be checked: " + report.error().message, place});
    }
    return {};
  }
  for (const std::string& detail : report->beyond_head) {
    leaks.push_back({"git_leak", detail, place});
  }
  if (!report->secrets.empty()) {
    leaks.push_back({"git_leak", "its objects hold " + report->secrets[0]->describe(), place});
  }
  for (const std::string& path : report->tracked) {
    tracked.insert(tree + path.substr(1));
  }
  return {};
}

bool is_allowed(const image::GlobSet& globs, std::string_view path) {
  image::GlobSet::State state = globs.at_root();
  return std::ranges::any_of(split(path.substr(1), '/'), [&](std::string_view name) {
    state = globs.enter(state, name);
    return globs.matches(state);
  });
}

}  // namespace

Result<SolvedWork> read_solved_work(TaskRunner& runner, const std::string& sandbox,
                                    const json::object& verified) {
  DSEC_TRY(changed, runner.changed_paths(sandbox));
  const std::vector<std::string> dropped = texts_at(verified, "dropped");
  SolvedWork work{.is_cut_short = changed.is_cut_short};
  for (const std::string& path : changed.paths) {
    if (std::ranges::count(dropped, path) == 0) {
      work.changed.insert(path);
      DSEC_CHECK(gather_secrets(runner, sandbox, path, SecretKind::solved_file, work.files));
    }
  }
  return work;
}

Result<> find_leaks(TaskRunner& runner, SolvedWork work, std::vector<TaskProblem>& problems,
                    std::vector<std::string>& notes) {
  if (work.is_cut_short) {
    problems.push_back(unchecked("the solution"));
  }
  DSEC_TRY(secrets, all_secrets(runner, std::move(work.files), problems));
  DSEC_TRY(reader, runner.start_reader());
  std::vector<std::string> known;
  std::vector<TaskSecret> news;
  for (TaskSecret& secret : secrets) {
    DSEC_TRY(before,
             secret.path.empty() ? std::nullopt : runner.read(reader, secret.path, kLargestSecret));
    // A folder whose mode has changed is read whole, and most of its files are as they were.
    const bool is_old = before == secret.text && secret.kind == SecretKind::solved_file;
    if (before && before != secret.text) {
      known.push_back(std::move(*before));
    }
    if (!is_old) {
      news.push_back(std::move(secret));
    }
  }
  const Clues clues(std::move(news), known);
  FileSearch search(clues, work.changed);
  DSEC_TRY(walked, runner.walk(reader, "/", std::bind_front(&FileSearch::visit, &search)));
  if (!walked) {
    return fail(Code::invalid_request, "the image's files cannot be read");
  }

  std::vector<TaskProblem> leaks = search.leaks();
  std::set<std::string> tracked;
  for (const auto& [folder, tree] : search.repositories()) {
    GitCopy copy(runner, reader);
    const bool is_tasks = is_tasks_repository(tree, runner.task(), work);
    DSEC_CHECK(search_repository(copy, folder, tree, clues, is_tasks, leaks, tracked));
  }
  for (const std::string& path : search.strays()) {
    if (!tracked.contains(path)) {
      leaks.push_back({"stray_patch", "it is a patch, or was left by one", path});
    }
  }

  image::GlobSet allowed;
  for (const std::string& glob : runner.task().allow) {
    allowed.add("", glob);
  }
  std::erase_if(leaks, [&](const TaskProblem& leak) { return is_allowed(allowed, leak.path); });
  if (leaks.size() > kMostLeaks) {
    notes.push_back(cat(leaks.size() - kMostLeaks, " more leaks are left out"));
    leaks.resize(kMostLeaks);
  }
  if (secrets.size() >= kMostSecrets) {
    notes.push_back(cat("only ", kMostSecrets, " solved or hidden files were looked for"));
  }
  if (const auto& large = search.unsearched(); !large.empty()) {
    notes.push_back(cat(format_count(large.size(), "file was", "files were"),
                        " too large to search, such as ", large[0]));
  }
  std::ranges::move(leaks, std::back_inserter(problems));
  return runner.remove(reader);
}

}  // namespace dsec::cli
