#include "cli/dockerfile.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

namespace dsec::cli {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Directives are the comments of the form NAME=VALUE at the very top.
char find_escape(std::string_view dockerfile) {
  for (const std::string_view line : split(dockerfile, '\n')) {
    std::string directive = lower_case(line);
    std::erase_if(directive, [](unsigned char letter) { return std::isspace(letter) != 0; });
    if (directive == "#escape=`") {
      return '`';
    }
    if (!directive.starts_with('#') || directive.find('=') == kNone) {
      break;
    }
  }
  return '\\';
}

// Takes one instruction's lines off the front of `text`, and joins them.
std::string take_instruction(std::string_view& text, char escape) {
  std::string joined;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (trim(line).empty() || trim(line).starts_with('#')) {
      if (joined.empty()) {
        break;
      }
      continue;
    }
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (!line.ends_with(escape)) {
      return joined.append(line);
    }
    joined += line.substr(0, line.size() - 1);
  }
  return joined;
}

// They point into `line`, and keep their quotes.
std::vector<std::string_view> split_words(std::string_view line) {
  std::vector<std::string_view> words;
  for (size_t end = 0, start = 0; (start = line.find_first_not_of(" \t", end)) != kNone;) {
    for (end = start; end < line.size() && line[end] != ' ' && line[end] != '\t'; ++end) {
      if (line[end] == '"' || line[end] == '\'') {
        end = std::min(line.find(line[end], end + 1), line.size() - 1);
      }
    }
    words.push_back(line.substr(start, end - start));
  }
  return words;
}

std::string take_variable(std::string_view& text, const Variables& variables);

// Takes text up to `end`, with its quotes removed and its variables put in.
std::string take_expanded(std::string_view& text, const Variables& variables, char end) {
  std::string expanded;
  while (!text.empty()) {
    const char letter = text.front();
    text.remove_prefix(1);
    if (letter == end) {
      break;
    }
    if (letter == '$') {
      expanded += take_variable(text, variables);
    } else if (letter != '"' && letter != '\'') {
      expanded += letter;
    }
  }
  return expanded;
}

// What follows a "$": NAME, {NAME}, {NAME:-WORD} or {NAME:+WORD}.
std::string take_variable(std::string_view& text, const Variables& variables) {
  const bool braced = text.starts_with('{');
  text.remove_prefix(braced ? 1 : 0);
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, in_name));
  text.remove_prefix(name.size());
  const auto found = variables.find(name);
  std::string value = found != variables.end() ? found->second : "";
  if (!braced) {
    return value;
  }
  const std::string modifier = take_expanded(text, variables, '}');
  if (modifier.starts_with(value.empty() ? ":-" : ":+")) {
    return modifier.substr(2);
  }
  return value;
}

std::string expand(std::string_view word, const Variables& variables) {
  // Each can cost a level of recursion.
  constexpr ptrdiff_t kMostVariables = 64;
  if (std::ranges::count(word, '$') > kMostVariables) {
    return std::string(word);
  }
  return take_expanded(word, variables, '\0');
}

// Follows the instructions in order, knowing the stages and variables so far.
class Scope {
 public:
  explicit Scope(const Variables& build_args) : build_args_(build_args) {}

  struct Use {
    std::string_view word;  // Points into the instruction.
    std::string image;
  };

  std::vector<Use> read(std::string_view instruction) {
    std::vector<std::string_view> words = split_words(instruction);
    if (words.empty()) {
      return {};
    }
    const std::string command = lower_case(words.front());
    const auto operands = std::find_if(words.begin() + 1, words.end(),
                                       [](auto word) { return !word.starts_with("--"); });
    uses_.clear();
    if (command == "from") {
      read_from({operands, words.end()});
    } else if (command == "arg" || command == "env") {
      read_variables({operands, words.end()}, command == "arg");
    } else if (command == "copy" || command == "run") {
      std::for_each(words.begin() + 1, operands, [this](auto flag) { read_flag(flag); });
    }
    return uses_;
  }

 private:
  void use(std::string_view word, const Variables& variables) {
    std::string image = expand(word, variables);
    if (!image.empty() && image != "scratch" && !stages_.contains(lower_case(image))) {
      uses_.push_back({word, std::move(image)});
    }
  }

  void read_from(std::span<const std::string_view> words) {
    const bool is_named = words.size() == 3 && lower_case(words[1]) == "as";
    if (words.size() != 1 && !is_named) {
      return;
    }
    use(words[0], global_);
    stages_.insert(cat(stage_count_++));
    if (is_named) {
      stages_.insert(lower_case(words[2]));
    }
    local_.clear();
  }

  void read_variables(std::span<const std::string_view> words, bool is_arg) {
    Variables& variables = stage_count_ == 0 ? global_ : local_;
    if (!is_arg && words.size() == 2 && words[0].find('=') == kNone) {
      variables[std::string(words[0])] = expand(words[1], variables);
      return;
    }
    for (const std::string_view word : words) {
      const std::string name(word.substr(0, word.find('=')));
      if (is_arg && build_args_.contains(name)) {
        variables[name] = build_args_.at(name);
      } else if (name.size() < word.size()) {
        variables[name] = expand(word.substr(name.size() + 1), variables);
      } else if (global_.contains(name)) {
        variables[name] = global_.at(name);
      }
    }
  }

  void read_flag(std::string_view flag) {
    constexpr std::string_view kMount = "--mount=";
    constexpr std::string_view kFrom = "from=";
    flag.remove_prefix(flag.starts_with(kMount) ? kMount.size() : 2);
    for (const std::string_view setting : split(flag, ',')) {
      if (setting.starts_with(kFrom)) {
        use(setting.substr(kFrom.size()), local_);
      }
    }
  }

  const Variables& build_args_;
  Variables global_;  // The ARGs before the first FROM.
  Variables local_;
  std::set<std::string> stages_;  // Their names and numbers.
  size_t stage_count_ = 0;
  std::vector<Use> uses_;
};

}  // namespace

Result<std::string> replace_images(std::string_view dockerfile, const Variables& build_args,
                                   const ImageReplacer& replace) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (dockerfile.starts_with(kByteOrderMark)) {
    dockerfile.remove_prefix(kByteOrderMark.size());
  }
  const char escape = find_escape(dockerfile);
  Scope scope(build_args);
  std::string output;
  while (!dockerfile.empty()) {
    const std::string_view start = dockerfile;
    const std::string instruction = take_instruction(dockerfile, escape);
    size_t copied = 0;
    for (const Scope::Use& use : scope.read(instruction)) {
      DSEC_TRY(replacement, replace(use.image));
      if (replacement) {
        const auto place = static_cast<size_t>(use.word.data() - instruction.data());
        output += cat(instruction.substr(copied, place - copied), *replacement);
        copied = place + use.word.size();
      }
    }
    output += copied > 0 ? instruction.substr(copied) + '\n'
                         : start.substr(0, start.size() - dockerfile.size());
  }
  return output;
}

}  // namespace dsec::cli
