#include "agent/builtins/builtins.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <span>

#include "agent/builtins/describer.h"
#include "agent/builtins/folder_watch.h"
#include "agent/files/inside.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::agent {
namespace {

constexpr int kNoSuchBuiltin = 127;

struct Invocation {
  std::string path;
  std::span<const std::string> more;
  const std::string& home;

  bool has(std::string_view word) const { return std::ranges::count(more, word) > 0; }
};

// Absolute, with no "." or "..". Links are left alone.
std::string from_home(std::string_view path, const std::string& home) {
  if (path == "~" || path.starts_with("~/")) {
    path.remove_prefix(std::min<size_t>(2, path.size()));
  }
  const std::string whole = path.starts_with('/') ? std::string(path) : cat(home, '/', path);
  std::string plain;
  for (const std::string_view part : split(whole, '/')) {
    if (part == "..") {
      plain.resize(plain.empty() ? 0 : plain.rfind('/'));
    } else if (!part.empty() && part != ".") {
      plain += cat('/', part);
    }
  }
  return plain.empty() ? "/" : plain;
}

Result<> print_entry(Describer& describer, const std::string& path) {
  DSEC_TRY(entry, describer.describe(path));
  return write_all(STDOUT_FILENO, entry + '\n');
}

Result<> print_path(const Invocation& given) {
  return write_all(STDOUT_FILENO, cat(R"({"path":)", json_string(given.path), "}\n"));
}

Result<> print_status(const Invocation& given) {
  Describer describer;
  return print_entry(describer, given.path);
}

// What vanishes meanwhile, or may not be read, is left out.
void list_below(Describer& describer, const std::string& path, int folder, unsigned depth) {
  auto names = list_directory(folder).value_or(std::vector<std::string>());
  std::ranges::sort(names);
  for (const std::string& name : names) {
    const std::string child = cat(path == "/" ? "" : path, '/', name);
    if (print_entry(describer, child) && depth > 1) {
      if (const auto inner = open_at(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) {
        list_below(describer, child, inner->get(), depth - 1);
      }
    }
  }
}

Result<> print_listing(const Invocation& given) {
  constexpr unsigned kDeepestListing = 256;
  const unsigned depth = parse_number<unsigned>(given.more[0]).value_or(1);
  DSEC_TRY(folder, open_inside(given.path, O_RDONLY | O_DIRECTORY));
  Describer describer;
  list_below(describer, given.path, folder.get(), std::min(depth, kDeepestListing));
  return {};
}

Result<> make_parents(const std::string& path) {
  return make_directories(AT_FDCWD, path.substr(0, path.rfind('/') + 1), 0755);
}

Result<> make_folder(const Invocation& given) {
  DSEC_CHECK(make_parents(given.path));
  if (mkdir(given.path.c_str(), 0755) < 0) {
    const Failure failure = fail_errno("make ", quote(given.path));
    if (failure.value().os_error == EEXIST) {
      DSEC_CHECK(open_inside(given.path, O_PATH | O_DIRECTORY));
    }
    return failure;
  }
  return print_status(given);
}

Result<> move_entry(const Invocation& given) {
  const Invocation moved{from_home(given.more[0], given.home), {}, given.home};
  struct stat status{};
  DSEC_SYS(lstat(given.path.c_str(), &status), quote(given.path));
  DSEC_CHECK(make_parents(moved.path));
  DSEC_SYS(rename(given.path.c_str(), moved.path.c_str()), "move ", quote(given.path), " to ",
           quote(moved.path));
  return print_status(moved);
}

Result<> remove_entry(const Invocation& given) {
  if (given.path == "/") {
    return fail(Code::invalid_request, "the root cannot be removed");
  }
  const auto removed = remove_tree(AT_FDCWD, given.path);
  return removed || removed.error().os_error == ENOENT ? ok() : removed;
}

Result<> set_attributes(const Invocation& given) {
  DSEC_TRY(file, open_inside(given.path, O_RDONLY));
  for (const std::string& entry : given.more) {
    const size_t equals = std::min(entry.find('='), entry.size());
    const std::string name = cat(kAttributePrefix, entry.substr(0, equals));
    const std::string value = entry.substr(std::min(equals + 1, entry.size()));
    DSEC_SYS(fsetxattr(file.get(), name.c_str(), value.data(), value.size(), 0), "set ",
             quote(name), " on ", quote(given.path));
  }
  return print_status(given);
}

Result<> report_changes(const Invocation& given) {
  return watch_folder(given.path, {.recursive = given.has("recursive"),
                                   .with_entries = given.has("entries"),
                                   .polled = given.has("polled")});
}

struct Builtin {
  std::string_view name;
  Result<> (*run)(const Invocation&);
  size_t least_arguments = 1;
};

constexpr Builtin kBuiltins[] = {
    {"dsec:resolve", print_path},      {"dsec:stat", print_status},
    {"dsec:list", print_listing, 2},   {"dsec:mkdir", make_folder},
    {"dsec:move", move_entry, 2},      {"dsec:remove", remove_entry},
    {"dsec:annotate", set_attributes}, {"dsec:watch", report_changes},
};

int complain(std::string_view message, int exit_code) {
  std::ignore = write_all(STDERR_FILENO, cat(message, '\n'));
  return exit_code;
}

}  // namespace

int run_builtin(const std::vector<std::string>& argv, const std::string& home) {
  const auto* builtin = std::ranges::find(kBuiltins, argv[0], &Builtin::name);
  if (builtin == std::end(kBuiltins)) {
    return complain(cat(argv[0], ": no such built-in program"), kNoSuchBuiltin);
  }
  if (argv.size() <= builtin->least_arguments) {
    return complain(cat(argv[0], ": too few arguments"), EINVAL);
  }
  const auto done = builtin->run({from_home(argv[1], home), std::span(argv).subspan(2), home});
  if (done) {
    return 0;
  }
  return complain(done.error().message,
                  done.error().os_error != 0 ? done.error().os_error : EINVAL);
}

}  // namespace dsec::agent
