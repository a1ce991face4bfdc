#include "api/e2b/templates/scripts.h"

#include <algorithm>

#include "base/text.h"

namespace dsec::api::e2b::templates {
namespace {

// Images differ in useradd and adduser, and many have neither.
constexpr std::string_view kAddUser = R"sh(
has() { # FILE NAME ID
  [ -f "$1" ] || return 1
  while IFS=: read -r entry _ number _ || [ -n "$entry" ]; do
    if [ "$entry" = "$2" ] || [ "$number" = "$3" ]; then return 0; fi
  done <"$1"
  return 1
}
append() { # FILE LINE
  if [ -f "$1" ]; then
    while read -r rest; do :; done <"$1"
    [ -z "$rest" ] || echo >>"$1"
  fi
  echo "$2" >>"$1"
}
if ! has /etc/passwd "$name" :; then
  id=1000
  while has /etc/passwd : $id || has /etc/group : $id; do id=$((id + 1)); done
  shell=/bin/sh
  [ ! -x /bin/bash ] || shell=/bin/bash
  mkdir -p /etc "/home/$name"
  [ ! -d /etc/skel ] || cp -R /etc/skel/. "/home/$name"
  chown -hR $id:$id "/home/$name"
  append /etc/passwd "$name:x:$id:$id::/home/$name:$shell"
  has /etc/group "$name" : || append /etc/group "$name:x:$id:"
  [ ! -f /etc/shadow ] || append /etc/shadow "$name:*:::::::"
fi
# Also where sudo is not there yet, since a later step may install it.
if [ -n "$sudo" ] && [ ! -e "/etc/sudoers.d/$name" ]; then
  mkdir -p /etc/sudoers.d
  (umask 337 && echo "$name ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$name")
fi
)sh";

// "NAME:" means that user's own group, and is no valid form for other owners.
constexpr std::string_view kMakeFolder = R"sh(
give() { chown -hR "$owner:" "$1" 2>/dev/null || chown -hR "$owner" "$1"; }
make_folder() {
  if [ -n "$1" ] && [ ! -d "$1" ]; then
    make_folder "${1%/*}"
    [ -d "$1" ] || { mkdir "$1" && give "$1"; } || exit
  fi
}
)sh";

// Unlike cp, this leaves the owner and mode of a folder that is there already.
constexpr std::string_view kMoveIn = R"sh(
place() {
  if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if [ -e "$entry" ] || [ -L "$entry" ]; then place "$entry" "$2/${entry##*/}"; fi
    done
  else
    rm -f "$2"
    mv "$1" "$2"
  fi
}
give "$stage"
[ -z "$mode" ] || chmod -R "$mode" "$stage"
if [ -d "$from" ] && [ ! -L "$from" ]; then
  make_folder "$to"
else
  [ -n "${to##*/}" ] && [ ! -d "$to" ] || to=$to/${from##*/}
  make_folder "${to%/*}"
fi
place "$from" "$to"
rm -rf "$stage"
)sh";

// The SDKs wait for a port with "ss -Htuln sport = :PORT", and few images have that program.
constexpr std::string_view kStandInForSs = R"sh(
command -v ss >/dev/null || ss() (
  for wanted; do :; done
  for table in tcp:0A tcp6:0A udp:07 udp6:07; do
    [ -r "/proc/net/${table%:*}" ] || continue
    while read -r _ address _ state _; do
      [ "$state" = "${table#*:}" ] || continue
      port=:$((0x${address#*:}))
      case $wanted in "$port" | [!:]*) echo "${table%:*} LISTEN *$port " ;; esac
    done <"/proc/net/${table%:*}"
  done
)
)sh";

std::string as_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) {
    word += letter == '\'' ? std::string_view(R"('\'')") : std::string_view(&letter, 1);
  }
  return word + '\'';
}

// How much of the text's start is $NAME, ${NAME}, or ${NAME:-WORD} or ${NAME:+WORD} with a plain
// word.
size_t variable_length(std::string_view text) {
  constexpr std::string_view kInWord =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789$/:.,=+- ";
  constexpr std::string_view kInName = kInWord.substr(0, kInWord.find('$'));
  constexpr std::string_view kFirstInName = kInWord.substr(0, kInWord.find('0'));
  const size_t name = text.starts_with("${") ? 2 : 1;
  if (!text.starts_with('$') || text.size() <= name ||
      kFirstInName.find(text[name]) == std::string_view::npos) {
    return 0;
  }
  size_t end = std::min(text.find_first_not_of(kInName, name), text.size());
  if (name == 1) {
    return end;
  }
  if (text.substr(end).starts_with(":-") || text.substr(end).starts_with(":+")) {
    end = std::min(text.find_first_not_of(kInWord, end), text.size());
  }
  return text.substr(end).starts_with('}') ? end + 1 : 0;
}

// The folder that a pattern's matches are all in, or the path itself if it is no pattern.
std::string fixed_part_of(std::string_view source) {
  std::string path(kStage);
  for (const std::string_view part : split(source, '/')) {
    if (part.find_first_of("*?[{") != std::string_view::npos) {
      break;
    }
    if (part == ".." && path.size() > kStage.size()) {
      path.erase(path.rfind('/'));
    } else if (!part.empty() && part != "." && part != "..") {
      path += cat('/', part);
    }
  }
  return path;
}

}  // namespace

std::string user_script(std::string_view name, bool may_sudo) {
  return cat("set -e; name=", as_word(name), " sudo=", may_sudo ? "yes" : "", kAddUser);
}

std::string folder_script(std::string_view path, std::string_view owner) {
  return cat("set -e; owner=", as_word(owner), kMakeFolder, "make_folder ", as_word(path));
}

std::string copy_script(std::string_view source, std::string_view target, std::string_view owner,
                        std::string_view mode) {
  return cat("set -e; stage=", kStage, " from=", as_word(fixed_part_of(source)),
             " to=", as_word(target), " owner=", as_word(owner), " mode=", as_word(mode),
             kMakeFolder, kMoveIn);
}

std::string expansion_script(std::string_view value) {
  std::string script = "printf %s ";
  std::string plain;
  while (!value.empty()) {
    if (const size_t length = variable_length(value); length > 0) {
      script += cat(as_word(plain), '"', value.substr(0, length), '"');
      plain.clear();
      value.remove_prefix(length);
    } else if (value.starts_with("$$")) {
      plain += "$$";
      value.remove_prefix(2);
    } else {
      value.remove_prefix(value.starts_with("\\$") ? 1 : 0);
      plain += value.front();
      value.remove_prefix(1);
    }
  }
  return script + as_word(plain);
}

// Debian's /etc/profile sets PATH anew, and E2B's commands all run in login shells.
std::string path_script(std::string_view path) {
  const std::string word = as_word(path);
  const std::string line =
      cat("case :$PATH: in *:", word, ":*) ;; *) PATH=", word, ":$PATH ;; esac");
  return cat("[ ! -d /etc/profile.d ] || printf '%s\\n' ", as_word(line),
             " >/etc/profile.d/00-template-path.sh");
}

std::string ready_script(std::string_view command) {
  const bool asks_ss = command.find("ss -") != std::string_view::npos;
  return cat(asks_ss ? kStandInForSs : "", command.empty() ? ":" : command);
}

}  // namespace dsec::api::e2b::templates
