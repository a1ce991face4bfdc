// dsec completion: a script for each shell. They know no command, and ask the binary at each Tab.
#include <memory>

#include "cli/completion/completion.h"
#include "cli/display.h"

namespace dsec::cli {
namespace {

constexpr std::string_view kBashScript = R"script(# bash completion for dsec
_dsec() {
  # bash splits words at ":", "=" and "@", which image names and flags have. Join them again.
  local rest=${COMP_LINE:0:COMP_POINT} words=() word bare lines line
  for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    bare=${rest#"${rest%%[![:space:]]*}"}
    [[ $bare == "$rest" && ${#words[@]} -gt 0 ]] || words+=("")
    word=${bare:0:${#word}}
    rest=${bare:${#word}}
    words[-1]+=${word//[\"\'\\]/}
  done
  mapfile -t lines < <("${words[0]/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)

  # Only $2, the part after the last split, is replaced.
  local kept=${words[-1]%"${2//[\"\'\\]/}"}
  COMPREPLY=()
  for line in "${lines[@]:1}"; do
    line=${line%%$'\t'*}
    COMPREPLY+=("${line#"$kept"}")
  done
  case ${lines[0]-} in
    folders) compopt -o dirnames ;;
    files)
      compopt -o default
      ((${#COMPREPLY[@]} > 0)) && mapfile -t lines < <(compgen -f -- "$2") || lines=()
      ((${#lines[@]} == 0)) || { compopt -o filenames && COMPREPLY+=("${lines[@]}"); }
      ;;
  esac
  [[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace
}
complete -F _dsec dsec
)script";

constexpr std::string_view kZshScript = R"script(#compdef dsec
_dsec() {
  local -a lines whole open
  local line word help before=$compstate[nmatches]
  lines=("${(@f)$(${${(Q)words[1]}/#\~\//$HOME/} __complete \
    "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
  for line in "${(@)lines[2,-1]}"; do
    word=${line%%$'\t'*} help=${line#*$'\t'}
    line=${word//:/\\:}${help:+:$help}
    if [[ $word == *: ]]; then open+=("$line"); else whole+=("$line"); fi
  done
  _describe dsec whole -- open -S ''
  [[ $lines[1] == none ]] || compset -P 1 '--*='
  case $lines[1] in
    folders) _files -/ ;;
    files) _files ;;
  esac
  ((compstate[nmatches] > before))
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _dsec "$@"; else compdef _dsec dsec; fi
)script";

constexpr std::string_view kFishScript = R"script(# fish completion for dsec
function __dsec_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l word (string unescape -- "$typed")
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l lines ($program __complete $words[2..] "$word" 2>/dev/null)
    string join \n -- $lines[2..]
    switch "$lines[1]"
        case folders
            __fish_complete_directories "$typed" ''
        case files
            # A command with no completions of its own gets files.
            complete --do-complete "__dsec_no_such_command $typed"
    end
end
complete --command dsec --erase
complete --command dsec --no-files --arguments '(__dsec_complete)'
)script";

std::string_view script_for(std::string_view shell) {
  constexpr std::pair<std::string_view, std::string_view> kScripts[] = {
      {"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}};
  for (const auto& [name, script] : kScripts) {
    if (name == shell) {
      return script;
    }
  }
  return {};
}

}  // namespace

std::vector<Command> completion_grammar(Arguments& /*to*/) {
  const auto shell = std::make_shared<std::string>();
  const auto run = [shell]() -> Result<int> {
    DSEC_CHECK(print(script_for(*shell)));
    return 0;
  };
  return {
      {"completion",
       "Print a shell's completion script",
       {{"SHELL", shell.get(), "", "bash, zsh or fish"}},
       run,
       [shell] { return script_for(*shell).empty() ? "SHELL is bash, zsh or fish" : nullptr; }}};
}

}  // namespace dsec::cli
