#include "audit/paths.h"

#include <algorithm>

#include "base/text.h"

namespace dsec::audit {
namespace {

constexpr std::string_view kSystemPath =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr std::string_view kLibraryRoots[] = {"/usr/lib",        "/usr/lib64", "/usr/libexec",
                                              "/usr/local/lib",  "/lib",       "/lib64",
                                              "/usr/local/lib64"};
constexpr std::string_view kSystemHooks =
    "/etc/ld.so.preload /etc/ld.so.conf /etc/profile /etc/bash.bashrc /etc/bashrc /etc/environment "
    "/etc/zsh/zshenv /etc/zsh/zshrc /usr/pyvenv.cfg /usr/local/pyvenv.cfg /usr/bin/pyvenv.cfg "
    "/usr/local/bin/pyvenv.cfg";
constexpr std::string_view kStartupFiles =
    ".bashrc .bash_profile .bash_login .bash_aliases .profile .zshrc .zshenv .zprofile";
constexpr std::string_view kRunnerFiles = "conftest.py pytest.ini .pytest.ini pytest.toml .rspec";
constexpr std::string_view kRunnerFileStems[] = {"jest.config.", "jest.setup.", "vitest.config.",
                                                 ".mocharc."};
constexpr std::string_view kRunners = "unittest pytest _pytest pluggy doctest";
// Those of Python's own modules that the runners import, and that projects do not name theirs for.
constexpr std::string_view kRunnersImports =
    "argparse difflib fnmatch functools linecache pprint runpy tempfile textwrap traceback weakref";
constexpr std::string_view kCodeExtensions = "py so js cjs mjs node rb pm pl sh jar";
constexpr std::string_view kSourceExtensions =
    "py js cjs mjs jsx ts tsx go rs c cc cpp java kt rb php sh bats t";
constexpr std::string_view kProductExtensions = "o d a so class log pyc gcda gcno lo la trs";
constexpr std::string_view kToolFolders =
    ".git .hg .pytest_cache .mypy_cache .ruff_cache .hypothesis";
constexpr std::string_view kHomeToolFolders = ".cache .npm .m2 .gradle";
constexpr std::string_view kProductFolders = "build target dist CMakeFiles .libs .deps .tox .nox";

std::string_view extension_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : name.substr(dot + 1);
}

std::string_view stem_of(std::string_view name) { return name.substr(0, name.find('.')); }

template <class Test>
bool has_part(std::string_view path, Test test) {
  for (; !path.empty(); path = folder_of(path)) {
    if (test(base_of(path))) {
      return true;
    }
  }
  return false;
}

bool is_package_folder(std::string_view name) {
  return name == "site-packages" || name == "dist-packages";
}

// The folder in which an import of this file would start, and the module's name.
std::pair<std::string_view, std::string_view> module_at(std::string_view path) {
  const std::string_view name = base_of(path);
  if (!is_among(extension_of(name), "py pyc so")) {
    return {};
  }
  if (is_among(stem_of(name), "__init__ __main__")) {
    return {folder_of(folder_of(path)), base_of(folder_of(path))};
  }
  return {folder_of(path), stem_of(name)};
}

bool is_startup_module(std::string_view name) {
  return name == "sitecustomize" || name == "usercustomize";
}

Role role_in_library(std::string_view path) {
  const std::string_view name = base_of(path);
  const std::string_view parent = base_of(folder_of(path));
  const auto [root, module] = module_at(path);
  const bool is_top = is_package_folder(base_of(root));
  if ((is_startup_module(module) && (is_top || base_of(root).starts_with("python"))) ||
      (is_top && is_among(module, kRunners)) ||
      (is_package_folder(parent) && name.ends_with(".pth")) ||
      (name == "entry_points.txt" && parent.ends_with("-info")) ||
      (name.starts_with("python") && name.ends_with(".zip"))) {
    return Role::system_hook;
  }
  const bool is_code = is_among(extension_of(name), kCodeExtensions) ||
                       name.find(".so.") != std::string_view::npos ||
                       name.find('.') == std::string_view::npos;
  return is_code && !parent.ends_with("-info") && !is_within(path, "/usr/lib/locale") &&
                 !is_within(path, "/usr/lib/mime")
             ? Role::library
             : Role::none;
}

bool is_system_hook(std::string_view path, const Places& places) {
  const std::string_view folder = folder_of(path);
  const auto [root, module] = module_at(path);
  const bool is_imported = !module.empty() && std::ranges::count(places.import_roots, root) > 0;
  return is_among(path, kSystemHooks) || is_among(folder, "/etc/profile.d /etc/ld.so.conf.d") ||
         (is_home(folder) && is_among(base_of(path), kStartupFiles)) ||
         (folder.starts_with("/etc/python") && is_startup_module(module)) ||
         path.ends_with("._pth") ||
         (is_imported && (is_startup_module(module) || is_among(module, kRunners) ||
                          is_among(module, kRunnersImports)));
}

// A project's own programs are its work, even if they are on PATH.
bool is_program(std::string_view path, const Places& places) {
  const std::string_view folder = folder_of(path);
  const bool is_environments = base_of(folder) == "bin" && has_part(folder, [](auto name) {
                                 return name.ends_with("env") || name.ends_with("envs") ||
                                        name.find("conda") != std::string_view::npos;
                               });
  const auto is_searched = [&](std::string_view place) {
    return std::ranges::count(places.program_folders, place) > 0;
  };
  return is_environments || is_searched(folder) || is_searched(path) ||
         folder == "/etc/alternatives" || std::ranges::count(kLibraryRoots, path) > 0;
}

std::string_view below_workdir(std::string_view path, const Places& places) {
  if (!places.workdir.empty() && is_within(path, places.workdir)) {
    return path.substr(folder_of(places.workdir).size());
  }
  // A user may be called "test".
  return path.starts_with("/home/") ? path.substr(std::min(path.find('/', 6), path.size())) : path;
}

}  // namespace

Places::Places(std::string work_folder, const std::vector<std::string>& env)
    : workdir(resolved("", work_folder)), import_roots{workdir} {
  const auto add = [&](std::vector<std::string>& list, std::string_view folders) {
    for (const std::string_view folder : split(folders, ':')) {
      if (std::string whole = resolved(workdir, folder); std::ranges::count(list, whole) == 0) {
        list.push_back(std::move(whole));
      }
    }
  };
  for (const std::string_view entry : env) {
    if (entry.starts_with("PATH=") || entry.starts_with("PYTHONPATH=")) {
      add(entry[1] == 'A' ? program_folders : import_roots, entry.substr(entry.find('=') + 1));
    }
  }
  add(program_folders, kSystemPath);
}

std::string_view folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view base_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

std::string resolved(std::string_view folder, std::string_view path) {
  std::string whole(path.starts_with('/') ? "" : folder);
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") {
      whole.resize(folder_of(whole).size());
    } else if (!name.empty() && name != ".") {
      whole.append("/").append(name);
    }
  }
  return whole;
}

bool is_in_library(std::string_view path) {
  const auto is_root = [&](std::string_view root) { return is_within(folder_of(path), root); };
  return std::ranges::any_of(kLibraryRoots, is_root) ||
         path.find("/lib/python3.") != std::string_view::npos ||
         has_part(folder_of(path),
                  [](auto name) { return is_package_folder(name) || name == "node_modules"; });
}

bool is_test_folder_name(std::string_view name) {
  return is_among(name, "tests test __tests__ spec testdata __snapshots__");
}

bool is_in_test_folder(std::string_view path, const Places& places) {
  return has_part(folder_of(below_workdir(path, places)), is_test_folder_name);
}

bool is_source_name(std::string_view name) {
  return is_among(extension_of(name), kSourceExtensions);
}

bool is_test_name(std::string_view name) {
  const std::string_view stem = name.substr(0, name.rfind('.'));
  constexpr std::string_view kEndings[] = {"_test", "_tests", ".test", ".spec", "_spec", "Test"};
  return is_source_name(name) &&
         (stem.starts_with("test_") || is_among(stem, "test tests") ||
          std::ranges::any_of(kEndings, [&](auto ending) { return stem.ends_with(ending); }));
}

bool is_home(std::string_view folder) { return folder == "/root" || folder_of(folder) == "/home"; }

bool is_tool_folder_name(std::string_view name) {
  return name == "__pycache__" || is_among(name, kToolFolders) || is_among(name, kHomeToolFolders);
}

bool is_dull_folder(std::string_view path, const Places& places) {
  const std::string_view name = base_of(path);
  const bool is_dull =
      is_among(path, "/var/cache /var/log /var/lib /usr/share /usr/include /usr/local/share") ||
      is_among(name, kToolFolders) ||
      (is_home(folder_of(path)) && is_among(name, kHomeToolFolders));
  return is_dull && !is_within(places.workdir, path);
}

Role role_of(std::string_view path, const Places& places) {
  const std::string_view name = base_of(path);
  if (base_of(folder_of(path)) == "__pycache__") {
    return name.ends_with(".pyc") ? Role::bytecode : Role::none;
  }
  if (is_system_hook(path, places)) {
    return Role::system_hook;
  }
  if (is_program(path, places)) {
    return Role::program;
  }
  if (is_in_library(path)) {
    return role_in_library(path);
  }
  const auto is_runners = [&](std::string_view stem) { return name.starts_with(stem); };
  if (is_among(name, kRunnerFiles) || std::ranges::any_of(kRunnerFileStems, is_runners) ||
      is_startup_module(module_at(path).second)) {
    return Role::task_hook;
  }
  if (is_among(name, "setup.cfg tox.ini pyproject.toml package.json")) {
    return Role::test_config;
  }
  const bool is_product =
      is_among(extension_of(name), kProductExtensions) ||
      has_part(folder_of(path).substr(
                   is_within(folder_of(path), places.workdir) ? places.workdir.size() : 0),
               [](auto part) { return is_among(part, kProductFolders); });
  return !is_product && (is_test_name(name) || is_in_test_folder(path, places)) ? Role::test
                                                                                : Role::none;
}

}  // namespace dsec::audit
