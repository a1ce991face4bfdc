// What may come next on a half-typed command line, by the grammar alone.
#pragma once

#include <span>

#include "cli/grammar.h"

namespace dsec::cli::completion {

struct Candidate {
  std::string word, help;
};

// Names that only a server knows.
enum class Live { none, sandboxes, logged_sandboxes, images, layers, images_and_layers };

// What the shell adds by itself.
enum class Paths { none, files, folders };

struct Request {
  std::vector<Candidate> fixed;
  Live live = Live::none;
  Paths paths = Paths::none;
  std::string prefix, suffix;            // Around each candidate: "--layer=", or ":" for `cp`.
  std::optional<std::string> state_dir;  // If the line has one.
};

// `words` follow "dsec". The last is the one being typed, and may be empty.
Request read_line(std::span<const Command> grammar, std::span<const std::string> words);

// The values that a help text lists, as "cpu (default) or memory" does; none if it is prose.
std::vector<std::string_view> choices_in(std::string_view help);

}  // namespace dsec::cli::completion
