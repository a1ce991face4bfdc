#include "cli/task/git_history.h"

#include <algorithm>

#include "cli/display.h"

namespace dsec::cli {
namespace {

constexpr size_t kMostTracked = 2'000'000;
constexpr size_t kMostNamedRefs = 5;

std::string_view git_file(const GitFiles& files, const std::string& name) {
  const auto found = files.find(name);
  return found == files.end() ? "" : found->second;
}

class HistoryWalk {
 public:
  HistoryWalk(const GitRepository& repository, GitObjects& objects)
      : repository_(repository), objects_(objects) {
    for (const std::string_view line : split(git_file(repository.files, "packed-refs"), '\n')) {
      if (const size_t space = line.find(' '); space != line.npos && !line.starts_with('#')) {
        refs_[std::string(trim(line.substr(space)))] = line;
      }
    }
    for (const auto& [path, text] : repository.files) {
      if (path.starts_with("refs/") || (path.ends_with("_HEAD") && last_name(path) == path)) {
        refs_[path] = text;
      }
    }
  }

  Result<> run(GitReport& report) {
    const std::string head = resolve(repository_.head);
    if (head.empty() && repository_.files.contains("reftable/tables.list")) {
      return fail(Code::invalid_request, "its refs are in a reftable");
    }
    DSEC_CHECK(reach_from(head, report.tracked));
    DSEC_CHECK(check_refs(report.beyond_head));
    check_reflogs(report.beyond_head);
    return check_objects(report.beyond_head);
  }

 private:
  std::string resolve(std::string_view text) const {
    for (int hops = 0; hops < 8 && text.starts_with("ref:"); ++hops) {
      const auto found = refs_.find(std::string(trim(text.substr(4))));
      text = found == refs_.end() ? "" : found->second;
    }
    return objects_.parse_id(text);
  }

  bool is_beyond(const std::string& id) const {
    return objects_.contains(id) && !reached_.contains(id);
  }

  // The ids after `word` in a commit's or tag's header.
  std::vector<std::string> ids_in(const GitObject& object, std::string_view word) const {
    std::vector<std::string> ids;
    const std::string_view text = object.bytes;
    for (const std::string_view line : split(text.substr(0, text.find("\n\n")), '\n')) {
      if (line.starts_with(word)) {
        ids.push_back(objects_.parse_id(line.substr(word.size())));
      }
    }
    return ids;
  }

  // With `paths`, it goes into trees that it has seen too, since each place is another path.
  Result<> reach_tree(const std::string& root, std::set<std::string>* paths) {
    std::vector<std::pair<std::string, std::string>> ahead{{root, ""}};
    for (size_t listed = 0; !ahead.empty();) {
      const auto [id, path] = std::move(ahead.back());
      ahead.pop_back();
      const bool lists = paths != nullptr && listed < kMostTracked && path.size() < 4096;
      DSEC_TRY(tree, reached_.insert(id).second || lists ? objects_.read(id) : nullptr);
      for (std::string_view rest = tree ? std::string_view(tree->bytes) : ""; !rest.empty();) {
        const size_t space = rest.find(' ');
        const size_t end = rest.find('\0');
        if (end == rest.npos || space > end || rest.size() - end <= objects_.id_size()) {
          return fail(Code::invalid_request, "a tree is malformed");
        }
        std::string child(rest.substr(end + 1, objects_.id_size()));
        std::string name = lists ? cat(path, '/', rest.substr(space + 1, end - space - 1)) : "";
        listed += lists ? 1 : 0;
        if (rest.starts_with("40000 ") || rest.starts_with("040000 ")) {
          ahead.emplace_back(std::move(child), std::move(name));
        } else if (!rest.starts_with("160000 ")) {
          reached_.insert(std::move(child));
          std::ignore = lists && paths->insert(std::move(name)).second;
        }
        rest.remove_prefix(end + 1 + objects_.id_size());
      }
    }
    return {};
  }

  // A shallow clone lacks parents, and a partial one trees too.
  Result<> reach_from(const std::string& head, std::set<std::string>& tracked) {
    for (std::vector<std::string> ahead{head}; !ahead.empty();) {
      const std::string id = std::move(ahead.back());
      ahead.pop_back();
      DSEC_TRY(commit, reached_.insert(id).second ? objects_.read(id) : nullptr);
      if (!commit) {
        continue;
      }
      for (const std::string& tree : ids_in(*commit, "tree ")) {
        DSEC_CHECK(reach_tree(tree, id == head ? &tracked : nullptr));
      }
      std::ranges::move(ids_in(*commit, "parent "), std::back_inserter(ahead));
    }
    return {};
  }

  // A tag of something that HEAD leads to is the project's past, and no leak.
  Result<bool> leads_beyond(std::string id) {
    std::vector<std::string> tags;
    while (is_beyond(id)) {
      DSEC_TRY(object, objects_.read(id));
      const auto tagged = ids_in(*object, "object ");
      if (object->type != GitObject::Type::tag || tagged.empty() || tags.size() > 8) {
        return true;
      }
      tags.push_back(std::exchange(id, tagged[0]));
    }
    reached_.insert(tags.begin(), tags.end());
    return false;
  }

  Result<> check_refs(std::vector<std::string>& beyond) {
    std::string names;
    size_t count = 0;
    for (const auto& [name, text] : refs_) {
      DSEC_TRY(leaks, leads_beyond(resolve(text)));
      if (leaks && ++count <= kMostNamedRefs) {
        names += cat(names.empty() ? "" : ", ", name);
      }
    }
    if (count > 0) {
      beyond.push_back(cat(format_count(count, "ref leads", "refs lead"), " beyond HEAD: ", names,
                           count > kMostNamedRefs ? ", ..." : ""));
    }
    return {};
  }

  void check_reflogs(std::vector<std::string>& beyond) const {
    const auto names_more = [this](std::string_view line) {
      return is_beyond(objects_.parse_id(line)) ||
             is_beyond(objects_.parse_id(line.substr(line.find(' ') + 1)));
    };
    for (const auto& [path, text] : repository_.files) {
      if (path.starts_with("logs/") && std::ranges::any_of(split(text, '\n'), names_more)) {
        beyond.push_back(cat("the reflog ", path, " names commits beyond HEAD"));
        return;
      }
    }
  }

  Result<> check_objects(std::vector<std::string>& beyond) {
    reached_.insert({objects_.id_of("tree", ""), objects_.id_of("blob", "")});
    std::vector<std::string> ids = objects_.ids();
    std::erase_if(ids, [this](const std::string& id) { return reached_.contains(id); });
    if (!ids.empty()) {
      beyond.push_back(cat("HEAD does not lead to ", format_count(ids.size(), "object", "objects"),
                           ", such as ", to_hex(ids[0]).substr(0, 12),
                           repository_.alternates.empty() ? "" : ", counting its alternates'"));
    }
    return {};
  }

  const GitRepository& repository_;
  GitObjects& objects_;
  std::map<std::string, std::string_view> refs_;
  std::unordered_set<std::string> reached_;
};

bool uses_sha256(std::string_view config) {
  return std::ranges::any_of(split(config, '\n'), [](std::string_view line) {
    return line.find("ormat") != line.npos && trim(line).ends_with("sha256");
  });
}

}  // namespace

Result<GitReport> inspect_repository(const GitRepository& repository, const Clues& clues,
                                     bool whole) {
  GitObjects objects(uses_sha256(git_file(repository.files, "config")) ? 32 : 20);
  DSEC_CHECK(objects.add(repository.files, "objects/"));
  for (const GitFiles& alternate : repository.alternates) {
    DSEC_CHECK(objects.add(alternate, ""));
  }
  GitReport report;
  for (const TaskSecret& secret : clues.secrets()) {
    // What is too short to tell under another name says nothing here either.
    if (!clues.found_in("", secret.text).empty() &&
        objects.contains(objects.id_of("blob", secret.text))) {
      report.secrets.push_back(&secret);
    }
  }
  DSEC_CHECK(whole ? HistoryWalk(repository, objects).run(report) : ok());
  return report;
}

}  // namespace dsec::cli
