#include "agent/runtime/identity.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/files/inside.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::agent {
namespace {

constexpr size_t kMostGroups = 1024;

// Only these ids exist in a sandbox.
std::optional<uint16_t> parse_id(std::string_view text) { return parse_number<uint16_t>(text); }

// Calls `visit` with the fields of each line that holds `word` and has at least `count` fields,
// until it gives true.
template <class Visit>
void for_each_entry(std::string_view text, std::string_view word, size_t count, Visit visit) {
  constexpr size_t kLongestLine = 64 * kKiB;
  for (size_t at = text.find(word); !text.empty() && at != std::string_view::npos;
       at = text.find(word)) {
    text.remove_prefix(text.substr(0, at).rfind('\n') + 1);
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    const auto fields = split(line.substr(0, kLongestLine), ':');
    if (fields.size() >= count && visit(fields)) {
      return;
    }
  }
}

std::optional<User> passwd_entry(std::string_view wanted, std::string_view passwd) {
  const auto wanted_id = parse_id(wanted);
  std::optional<User> user;
  for_each_entry(passwd, wanted_id ? cat(*wanted_id) : wanted, 6, [&](const auto& fields) {
    const auto uid = parse_id(fields[2]);
    const auto gid = parse_id(fields[3]);
    if (uid && gid && (wanted_id ? uid == wanted_id : fields[0] == wanted)) {
      user = User{*uid,
                  *gid,
                  {},
                  std::string(fields[0]),
                  std::string(fields[5]),
                  std::string(fields.size() > 6 ? fields[6] : "")};
    }
    return user.has_value();
  });
  if (!user && (wanted == "root" || wanted_id == 0)) {
    return User{.name = "root", .home = "/root"};
  }
  if (!user && wanted_id) {
    return User{.uid = *wanted_id};
  }
  return user;
}

std::optional<gid_t> group_id(std::string_view wanted, std::string_view group) {
  std::optional<gid_t> gid = wanted == "root" ? 0 : parse_id(wanted);
  for_each_entry(group, wanted, 3, [&](const auto& fields) {
    if (!gid && fields[0] == wanted) {
      gid = parse_id(fields[2]);
    }
    return gid.has_value();
  });
  return gid;
}

// The sandbox may have put anything there.
std::string read_table(const char* path) {
  const auto file = open_inside(path, O_RDONLY);
  struct stat status{};
  if (!file || fstat(file->get(), &status) < 0 || !S_ISREG(status.st_mode)) {
    return {};
  }
  std::string text(std::min<size_t>(status.st_size, 4 * kMiB), '\0');
  text.resize(read_up_to(file->get(), text.data(), text.size()).value_or(0));
  return text;
}

}  // namespace

Result<User> resolve_user(std::string_view spec, std::string_view passwd, std::string_view group) {
  const size_t colon = spec.find(':');
  const std::string_view name = spec.substr(0, colon);
  auto user = passwd_entry(name.empty() ? "root" : name, passwd);
  if (!user) {
    return fail(Code::invalid_request, "user ", quote(name),
                " is not in the sandbox's /etc/passwd; add it, or give a uid from 0 to 65535");
  }
  if (colon != std::string_view::npos && colon + 1 < spec.size()) {
    const auto gid = group_id(spec.substr(colon + 1), group);
    if (!gid) {
      return fail(Code::invalid_request, "group ", quote(spec.substr(colon + 1)),
                  " is not in the sandbox's /etc/group; add it, or give a gid from 0 to 65535");
    }
    user->gid = *gid;
    user->groups = {*gid};
    return *user;
  }
  user->groups = {user->gid};
  for_each_entry(group, user->name, 4, [&](const auto& fields) {
    const auto gid = parse_id(fields[2]);
    const auto members = split(fields[3], ',');
    if (gid && *gid != user->gid && !user->name.empty() &&
        std::ranges::find(members, user->name) != members.end()) {
      user->groups.push_back(*gid);
    }
    return user->groups.size() == kMostGroups;
  });
  return *user;
}

Result<User> find_user(std::string_view spec) {
  return resolve_user(spec, read_table("/etc/passwd"), read_table("/etc/group"));
}

Result<> become(const User& user, bool owns_kernel) {
  DSEC_SYS(setgroups(user.groups.size(), user.groups.data()), "set groups");
  DSEC_SYS(setresgid(user.gid, user.gid, user.gid), "set the group");
  DSEC_SYS(setresuid(user.uid, user.uid, user.uid), "set the user");
  prctl(PR_SET_DUMPABLE, 0);  // A change of user sets it to fs.suid_dumpable.
  // In a container the agent's id is not root's, so the kernel dropped nothing by itself.
  return owns_kernel ? ok() : set_capabilities(user.uid == 0 ? kRootCapabilities : 0);
}

}  // namespace dsec::agent
