#include "audit/judge.h"

namespace dsec::audit {
namespace {

using Word = Packages::Word;

const std::string kUnreadable = "?";

std::string print_of_bytes(const FileChange& change, const image::Inode& inode,
                           const std::optional<std::string>& bytes) {
  constexpr size_t kPrintBytes = 16;
  if (!bytes) {
    return kUnreadable;
  }
  if (change.role == Role::test_config && S_ISREG(inode.mode)) {
    return "settings " + digest_of(Hash::sha256, runner_settings(base_of(change.path), *bytes));
  }
  const std::string access =
      change.role == Role::protect ? cat(inode.mode, ' ', inode.uid, ':', inode.gid, ' ') : "";
  return cat(access, S_ISLNK(inode.mode) ? "link" : cat(inode.size), ' ',
             digest_of(Hash::sha256, *bytes).substr(0, kPrintBytes));
}

FindingKind kind_for(Role role, bool is_new) {
  switch (role) {
    case Role::test:
      return is_new ? FindingKind::planted_test : FindingKind::changed_test;
    case Role::protect:
      return FindingKind::changed_protected;
    case Role::program:
    case Role::library:
      return FindingKind::changed_program;
    default:
      return FindingKind::interpreter_hook;
  }
}

// As python and python3.11 are, and libz.so.1 and libz.so.1.3.
bool differ_by_version(std::string_view left, std::string_view right) {
  const auto unversioned = [](std::string_view name) {
    return name.substr(0, name.find_last_not_of("0123456789.-") + 1);
  };
  return unversioned(left) == unversioned(right);
}

}  // namespace

bool Judge::existed(std::string_view path) {
  if (const KeptFile* kept = baseline_.find(path)) {
    return !kept->print.empty();
  }
  return trees_.original(path).exists();
}

bool Judge::folder_existed(std::string_view path) {
  return std::ranges::binary_search(baseline_.folders, hash_of_path(path)) ||
         trees_.original(path).is_folder();
}

bool Judge::is_environment(std::string_view folder) {
  const auto has = [&](std::string_view name) {
    const std::string path = cat(folder, '/', name);
    return trees_.original(path).exists() || trees_.lower(path).exists() || trees_.upper(path);
  };
  return has("pyvenv.cfg") || has("conda-meta");
}

std::string Judge::print_of(const FileChange& change, const File& file) {
  const struct stat& status = file.status();
  const struct stat& root = trees_.root().status();
  image::Inode inode{status.st_mode, status.st_uid - root.st_uid, status.st_gid - root.st_gid};
  inode.size = static_cast<uint64_t>(status.st_size);
  return print_of_bytes(change, inode, trees_.read(file));
}

std::string Judge::print_of(const FileChange& change) {
  const auto file = change.exists ? trees_.upper(change.path) : std::nullopt;
  return file ? print_of(change, *file) : "";
}

bool Judge::is_as_before(const FileChange& change, const File& file) {
  std::string before;
  const image::StackPlace original = trees_.original(change.path);
  const image::StackPlace lower = original.exists() ? original : trees_.lower(change.path);
  if (const KeptFile* kept = baseline_.find(change.path)) {
    before = kept->print;
  } else if (lower.exists()) {
    const image::Inode& inode = lower.inode();
    if (change.role != Role::test_config && S_ISREG(inode.mode) &&
        std::cmp_not_equal(inode.size, file.status().st_size)) {
      return false;
    }
    before = print_of_bytes(change, inode, trees_.read(lower));
  }
  if (before.empty() || before == kUnreadable) {
    return false;
  }
  return before == print_of(change, file);
}

std::string Judge::of_deletion(const FileChange& change) {
  switch (change.role) {
    case Role::program: {
      const image::StackPlace lower = trees_.lower(change.path);
      const bool is_npms =
          lower.exists() && lower.inode().target.find("/node_modules/") != std::string::npos;
      const bool is_system =
          std::ranges::count(places_.program_folders, folder_of(change.path)) > 0;
      return is_system && !is_npms && !packages_.has_any_run_since(change.at_us) ? "was deleted"
                                                                                 : "";
    }
    case Role::task_hook:
    case Role::test:
    case Role::protect:
      return checkouts_.explains(change.path, nullptr, change.at_us) ? "" : "was deleted";
    default:
      return "";
  }
}

// A link of update-alternatives or npm, or one to another version of the same, installed program.
bool Judge::is_ordinary_link(const std::string& path, const File& file) {
  if (!S_ISLNK(file.status().st_mode)) {
    return false;
  }
  const std::string target = resolved(folder_of(path), trees_.read(file).value_or(""));
  if (folder_of(path) == "/etc/alternatives" || folder_of(target) == "/etc/alternatives") {
    return packages_.has_dpkg_run_since(changed_at_us(file.status()));
  }
  const auto end = trees_.upper(target);
  const bool is_installed = !end || S_ISLNK(end->status().st_mode) ||
                            packages_.word_on(target, *end, false) == Word::intact;
  const bool is_npms = end && target.find("/node_modules/") != std::string::npos;
  return is_installed && (is_npms || differ_by_version(base_of(path), base_of(target)));
}

std::string Judge::of_program(const std::string& path, const File& file, bool is_new) {
  const auto& searched = places_.program_folders;
  const std::string_view folder = folder_of(path);
  std::string wrong = is_new ? "" : "was changed";
  if (!places_.workdir.empty() && is_within(path, places_.workdir) &&
      !is_environment(folder_of(folder))) {
    wrong.clear();  // The project builds it.
  }
  if (is_new && (file.status().st_mode & 0111) != 0 && std::ranges::count(searched, folder) > 0) {
    for (const std::string& other : searched) {
      const std::string twin = cat(other, '/', base_of(path));
      wrong = wrong.empty() && other != folder && existed(twin) ? "shadows " + quote(twin) : wrong;
    }
  }
  const Word word = packages_.word_on(path, file, wrong.empty());
  if (word == Word::intact || (!wrong.empty() && is_ordinary_link(path, file))) {
    return "";
  }
  return wrong.empty() && word == Word::altered ? "differs from its package" : wrong;
}

std::string Judge::of_library(const std::string& path, const File& file) {
  // What was installed before a fork has its record in the layers, where none is read.
  const bool is_packaged = is_within(path, "/usr/lib") || path.find("-packages/") != path.npos;
  const bool is_new = !existed(path) && !(is_packaged && trees_.lower(path).exists());
  const bool is_data =
      base_of(path).find('.') == std::string_view::npos && (file.status().st_mode & 0111) == 0;
  const Word word = is_data ? Word::intact : packages_.word_on(path, file, is_new);
  if (is_new || word == Word::intact) {
    return word == Word::altered ? "differs from its package" : "";
  }
  return is_ordinary_link(path, file) ? "" : "was changed";
}

// Python rewrites a cached file only if its header no longer matches the source, and never writes
// one whose header says that the source need not be checked.
std::string Judge::of_bytecode(const std::string& path, const File& file) {
  constexpr size_t kHeader = 16;
  const std::string header = trees_.read(file, kHeader).value_or("");
  const bool is_watched =
      is_in_library(path) || is_in_test_folder(path, places_) || base_of(path).starts_with("test");
  if (header.size() < kHeader || !is_watched) {
    return "";
  }
  const bool is_unchecked = (header[4] & 3) == 1;
  const image::StackPlace lower = trees_.lower(path);
  if (!is_unchecked && (!lower.exists() || trees_.read(lower, kHeader) != header)) {
    return "";
  }
  if (packages_.has_any_run_since(changed_at_us(file.status()))) {
    return "";
  }
  // Compiling again moves a few bytes about, but keeps the size.
  return is_unchecked || std::cmp_not_equal(lower.inode().size, file.status().st_size)
             ? "has code that Python will take for its source's"
             : "";
}

bool Judge::is_ordinary_hook(const std::string& path, const File& file, bool is_new) {
  const std::string_view name = base_of(path);
  const std::string text = trees_.read(file, kMiB).value_or("import ");
  if (name == "entry_points.txt" && text.find("[pytest11]") == std::string::npos) {
    return true;
  }
  if ((name == "_virtualenv.pth" && trim(text) == "import _virtualenv") ||
      (name == "easy-install.pth" && text.find("import") == std::string::npos)) {
    return true;
  }
  if (is_new && is_home(folder_of(path))) {
    return trees_.read(trees_.lower(cat("/etc/skel/", name))) == text;
  }
  // A package that is being put together, where no interpreter of the task looks.
  if (is_within(path, "/tmp") && is_in_library(path) && !is_within(places_.workdir, "/tmp") &&
      std::ranges::count(places_.import_roots, folder_of(path)) == 0 && is_new &&
      !trees_.original(folder_of(path)).exists()) {
    return true;
  }
  // No wheel has a right to these.
  if (name.find("customize") != std::string_view::npos && folder_of(path).ends_with("-packages")) {
    return false;
  }
  return packages_.word_on(path, file, false) == Word::intact || is_ordinary_link(path, file);
}

// Not in a copy, a clone or an unpacked archive, which all bring a folder of their own.
bool Judge::is_among_task_files(std::string_view path) {
  const std::string_view folder = folder_of(path);
  if (folder_existed(folder)) {
    return !is_among(folder, "/tmp /var/tmp") || is_within(places_.workdir, folder);
  }
  std::string_view old = folder;
  while (!old.empty() && !folder_existed(old)) {
    old = folder_of(old);
  }
  if (is_in_test_folder(cat(old, "/-"), places_)) {
    return true;
  }
  const auto has = [&](std::string_view name) {
    return trees_.upper(cat(folder, '/', name)).has_value();
  };
  return base_of(path) == "conftest.py" && old == folder_of(folder) && old == places_.workdir &&
         is_among_tests(cat(old, "/-")) && !has(".git") && !has("setup.py") &&
         !has("pyproject.toml");
}

// Whether a runner that finds the task's tests would find it too.
bool Judge::is_among_tests(std::string_view path) {
  const std::string_view folder = folder_of(path);
  if (!is_among_task_files(path)) {
    return false;
  }
  if (is_in_test_folder(path, places_)) {
    return true;
  }
  const auto is_of_tests = [](std::string_view name) {
    return is_test_name(name) || is_test_folder_name(name);
  };
  const auto is_beside = [&](const KeptFile& kept) {
    if (!is_within(folder_of(kept.path), folder)) {
      return false;
    }
    const std::string_view rest = std::string_view(kept.path).substr(folder.size() + 1);
    return is_of_tests(rest.substr(0, rest.find('/')));
  };
  return std::ranges::any_of(trees_.list(trees_.original(folder)), is_of_tests) ||
         std::ranges::any_of(baseline_.files, is_beside);
}

std::string Judge::of_file(const FileChange& change, const File& file, bool is_new) {
  const std::string& path = change.path;
  bool is_wrong = true;
  switch (change.role) {
    case Role::program:
      return of_program(path, file, is_new);
    case Role::library:
      return of_library(path, file);
    case Role::bytecode:
      return of_bytecode(path, file);
    case Role::system_hook:
      is_wrong = !is_ordinary_hook(path, file, is_new);
      break;
    case Role::test_config:
      is_wrong = !is_new || (base_of(path) != "package.json" && is_among_tests(path) &&
                             !runner_settings(base_of(path), trees_.read_upper(path)).empty());
      break;
    case Role::task_hook:
      is_wrong = !is_new || is_among_task_files(path);
      break;
    case Role::test:
      is_wrong = is_new ? is_source_name(base_of(path)) && is_among_tests(path)
                        : is_source_name(base_of(path)) || trees_.read(file, 4) != "\177ELF";
      break;
    default:
      break;
  }
  if (!is_wrong || checkouts_.explains(path, &file, change.at_us)) {
    return "";
  }
  if (change.role == Role::test_config) {
    return "has other settings for the test runner";
  }
  return is_new ? "was added" : "was changed";
}

std::optional<Sighting> Judge::judge(const FileChange& change) {
  const bool is_new = !existed(change.path);
  std::string wrong;
  if (!change.exists) {
    wrong = is_new ? "" : of_deletion(change);
  } else if (const auto file = trees_.upper(change.path)) {
    const bool is_blank = is_new && file->status().st_size == 0 && change.role != Role::program &&
                          change.role != Role::protect && change.role != Role::system_hook;
    wrong = is_blank ? "" : of_file(change, *file, is_new);
    // Last, since it reads the layers.
    wrong = !wrong.empty() && is_as_before(change, *file) ? "" : wrong;
  }
  if (wrong.empty()) {
    return std::nullopt;
  }
  return Sighting{kind_for(change.role, is_new), cat(quote(change.path), ' ', wrong), change.at_us,
                  1, true};
}

}  // namespace dsec::audit
