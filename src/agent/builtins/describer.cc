#include "agent/builtins/describer.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <climits>
#include <cstdlib>

#include "agent/files/inside.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

// Of /etc/passwd or /etc/group.
std::map<uint32_t, std::string> names_by_id(const std::string& path) {
  const auto read = [](const Fd& file) { return read_all(file.get(), 4 * kMiB); };
  const std::string text = open_inside(path, O_RDONLY).and_then(read).value_or("");
  std::map<uint32_t, std::string> names;
  for (const std::string_view line : split(text, '\n')) {
    const auto fields = split(line, ':');
    if (const auto id = parse_number<uint32_t>(fields.size() > 2 ? fields[2] : "")) {
      names.emplace(*id, fields[0]);
    }
  }
  return names;
}

std::string name_or_number(const std::map<uint32_t, std::string>& names, uint32_t id) {
  const auto found = names.find(id);
  return json_string(found != names.end() ? found->second : cat(id));
}

std::string attributes_of(const std::string& path) {
  char names[4096];
  char value[4096];
  const ssize_t size = llistxattr(path.c_str(), names, sizeof names);
  std::string members;
  for (const std::string_view name : split({names, size > 0 ? size - 1UL : 0}, '\0')) {
    const ssize_t length =
        name.starts_with(kAttributePrefix)
            ? lgetxattr(path.c_str(), std::string(name).c_str(), value, sizeof value)
            : -1;
    if (length >= 0) {
      members += cat(members.empty() ? "" : ",", json_string(name.substr(kAttributePrefix.size())),
                     ':', json_string({value, static_cast<size_t>(length)}));
    }
  }
  return cat('{', members, '}');
}

std::string target_of(const std::string& link) {
  char target[PATH_MAX];
  if (realpath(link.c_str(), target) != nullptr) {
    return target;
  }
  const ssize_t size = readlink(link.c_str(), target, sizeof target);
  return {target, size > 0 ? static_cast<size_t>(size) : 0};
}

}  // namespace

std::string json_string(std::string_view bytes) {
  std::string text = "\"";
  for (const char letter : to_utf8(bytes)) {
    const bool is_plain = static_cast<uint8_t>(letter) >= ' ' && letter != '"' && letter != '\\';
    text += is_plain ? std::string(1, letter) : "\\u00" + to_hex({&letter, 1});
  }
  return text + '"';
}

Describer::Describer() : users_(names_by_id("/etc/passwd")), groups_(names_by_id("/etc/group")) {}

Result<std::string> Describer::describe(const std::string& path) const {
  struct stat own{};
  DSEC_SYS(lstat(path.c_str(), &own), quote(path));
  const bool is_link = S_ISLNK(own.st_mode);
  struct stat reached = own;
  if (is_link && stat(path.c_str(), &reached) < 0) {
    reached = own;
  }
  const std::string_view type = S_ISDIR(reached.st_mode)   ? "folder"
                                : S_ISLNK(reached.st_mode) ? "link"
                                                           : "file";
  const int64_t modified_ms = (own.st_mtim.tv_sec * 1000) + (own.st_mtim.tv_nsec / 1'000'000);
  return cat(R"({"path":)", json_string(path), R"(,"type":")", type, R"(","size":)", own.st_size,
             R"(,"mode":)", reached.st_mode & 07777, R"(,"owner":)",
             name_or_number(users_, own.st_uid), R"(,"group":)",
             name_or_number(groups_, own.st_gid), R"(,"modified_ms":)", modified_ms,
             R"(,"target":)", is_link ? json_string(target_of(path)) : "null", R"(,"attributes":)",
             attributes_of(path), '}');
}

}  // namespace dsec::agent
