#include "cli/completion/request.h"

#include <algorithm>
#include <utility>

namespace dsec::cli::completion {
namespace {

// A value that its name alone does not explain. The first rule that fits decides.
struct ValueRule {
  std::string_view command;    // Or its group. Empty for all.
  std::string_view parameter;  // An operand's name, or an option's long one.
  Live live;
  Paths paths = Paths::none;
};

constexpr ValueRule kValueRules[] = {
    {"key", "ID", Live::none},
    {"log", "ID", Live::logged_sandboxes},
    {"audit", "ID", Live::logged_sandboxes},
    {"", "ID", Live::sandboxes},
    {"", "IMAGE", Live::images},
    {"", "--base", Live::images},
    {"", "--layer", Live::layers},
    {"image import", "NAME", Live::none},
    {"image build", "NAME", Live::none},
    {"layer import", "NAME", Live::none},
    {"image", "NAME", Live::images_and_layers},
    {"layer", "NAME", Live::layers},
    {"cp", "SOURCE", Live::sandboxes, Paths::files},
    {"cp", "DESTINATION", Live::sandboxes, Paths::files},
    {"replay", "SOURCE", Live::logged_sandboxes, Paths::files},
    {"", "SOURCE", Live::none, Paths::files},
    {"", "TASKS", Live::none, Paths::files},
    {"", "CONTEXT", Live::none, Paths::folders},
    {"", "LOCATION", Live::none, Paths::folders},
    {"", "--second", Live::none, Paths::folders},
};

bool is_option(const Parameter& parameter) { return parameter.names[0] == '-'; }
bool is_flag(const Parameter& parameter) { return std::holds_alternative<bool*>(parameter.target); }

bool may_repeat(const Parameter& parameter) {
  return std::holds_alternative<std::vector<std::string>*>(parameter.target);
}

std::string_view long_name(const Parameter& parameter) {
  return split(parameter.names, ',').back();
}

bool is_plain_word(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || letter == '_';
  });
}

std::vector<std::string_view> choices_in_clause(std::string_view clause) {
  std::vector<std::string_view> words = split(trim(clause), ' ');
  std::erase(words, "(default)");
  std::erase(words, "(default),");
  if (words.size() < 3 || words[words.size() - 2] != "or") {
    return {};
  }
  words.erase(words.end() - 2);
  // Prose has more words than commas.
  if (std::cmp_not_equal(std::ranges::count(clause, ','), words.size() - 2)) {
    return {};
  }
  for (std::string_view& word : words) {
    word = word.substr(0, word.find(','));
  }
  return std::ranges::all_of(words, is_plain_word) ? words : std::vector<std::string_view>();
}

// Follows the words that are finished, as the parser would.
class Line {
 public:
  explicit Line(std::span<const Command> grammar) : grammar_(grammar) {}

  void take(const std::string& word) {
    if (awaited_ != nullptr) {
      take_value(*std::exchange(awaited_, nullptr), word);
    } else if (!takes_parameters()) {
      descend(word);
    } else if (word == "--") {
      is_lost_ = true;  // The rest is a program in the sandbox.
    } else if (word.size() > 1 && word.starts_with('-')) {
      take_option(word);
    } else {
      ++operands_;
    }
  }

  Request finish(std::string_view word) {
    if (is_lost_) {
      return {};
    }
    const size_t equals = word.find('=');
    if (awaited_ != nullptr) {
      offer_values(*awaited_);
    } else if (!word.starts_with('-')) {
      takes_parameters() ? offer_operand() : offer_commands();
    } else if (equals == std::string_view::npos) {
      offer_options();
    } else if (const Parameter* option = option_named(word.substr(0, equals))) {
      request_.prefix = word.substr(0, equals + 1);
      offer_values(*option);
    }
    return std::move(request_);
  }

 private:
  bool takes_parameters() const { return command_ != nullptr && command_->action; }
  std::string name_start() const { return command_ == nullptr ? "" : command_->name + ' '; }

  void descend(const std::string& word) {
    const auto found = std::ranges::find(grammar_, name_start() + word, &Command::name);
    if (found == grammar_.end()) {
      is_lost_ = true;
    } else {
      command_ = &*found;
    }
  }

  std::span<const Parameter> parameters() const {
    return command_ == nullptr ? std::span<const Parameter>() : command_->parameters;
  }

  const Parameter* option_named(std::string_view name) const {
    for (const Parameter& parameter : parameters()) {
      if (std::ranges::count(split(parameter.names, ','), name) > 0) {
        return &parameter;
      }
    }
    return nullptr;
  }

  void take_option(std::string_view word) {
    const size_t equals = word.find('=');
    const Parameter* option = option_named(word.substr(0, equals));
    if (option == nullptr) {
      return;
    }
    given_.push_back(option);
    if (equals != std::string_view::npos) {
      take_value(*option, word.substr(equals + 1));
    } else if (!is_flag(*option)) {
      awaited_ = option;
    }
  }

  void take_value(const Parameter& option, std::string_view value) {
    if (long_name(option) == "--state-dir") {
      request_.state_dir = value;
    }
  }

  void offer_commands() {
    const std::string start = name_start();
    for (const Command& command : grammar_) {
      if (command.name.starts_with(start) &&
          command.name.find(' ', start.size()) == std::string::npos) {
        request_.fixed.push_back({command.name.substr(start.size()), command.help});
      }
    }
  }

  void offer_options() {
    for (const Parameter& parameter : parameters()) {
      const bool is_spent = !may_repeat(parameter) && std::ranges::count(given_, &parameter) > 0;
      if (is_option(parameter) && !is_spent) {
        request_.fixed.push_back({std::string(long_name(parameter)), parameter.help});
      }
    }
    request_.fixed.push_back({"--help", "Print the help"});
    if (command_ == nullptr) {
      request_.fixed.push_back({"--version", "Print the version"});
    }
  }

  void offer_operand() {
    size_t position = 0;
    for (const Parameter& parameter : parameters()) {
      if (!is_option(parameter) && (position++ == operands_ || may_repeat(parameter))) {
        offer_values(parameter);
        return;
      }
    }
  }

  void offer_values(const Parameter& parameter) {
    const std::string_view name = long_name(parameter);
    for (const ValueRule& rule : kValueRules) {
      if (rule.parameter == name &&
          (rule.command.empty() || name_start().starts_with(cat(rule.command, ' ')))) {
        request_.live = rule.live;
        request_.paths = rule.paths;
        request_.suffix = rule.command == "cp" ? ":" : "";
        return;
      }
    }
    const std::string_view kind = is_option(parameter) ? parameter.kind : name;
    if (kind == "FILE") {
      request_.paths = Paths::files;
    } else if (kind.starts_with("DIR") && name != "--workdir") {  // That one is in the sandbox.
      request_.paths = Paths::folders;
    }
    for (const std::string_view choice : choices_in(parameter.help)) {
      request_.fixed.push_back({std::string(choice), ""});
    }
  }

  std::span<const Command> grammar_;
  const Command* command_ = nullptr;
  const Parameter* awaited_ = nullptr;  // An option whose value comes next.
  std::vector<const Parameter*> given_;
  size_t operands_ = 0;
  bool is_lost_ = false;
  Request request_;
};

}  // namespace

std::vector<std::string_view> choices_in(std::string_view help) {
  for (const std::string_view clause : split(help, ':')) {
    if (auto choices = choices_in_clause(clause); !choices.empty()) {
      return choices;
    }
  }
  return {};
}

Request read_line(std::span<const Command> grammar, std::span<const std::string> words) {
  Line line(grammar);
  if (words.empty()) {
    return line.finish("");
  }
  for (const std::string& word : words.first(words.size() - 1)) {
    line.take(word);
  }
  return line.finish(words.back());
}

}  // namespace dsec::cli::completion
