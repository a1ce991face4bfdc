// dsec completion, and the hidden command that its scripts call at each Tab.
#pragma once

#include <span>

#include "cli/grammar.h"

namespace dsec::cli {

constexpr std::string_view kCompleteArgument = "__complete";

std::vector<Command> completion_grammar(Arguments& to);

// Prints which paths the shell should add ("none", "files" or "folders"), and then a line for each
// candidate for the last word: the word, a tab, and its help.
Result<> print_completions(std::span<const Command> grammar, std::span<const std::string> words);

}  // namespace dsec::cli
