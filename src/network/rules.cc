#include "network/rules.h"

#include <algorithm>

namespace dsec::network {
namespace {

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '-' ||
         letter == '_';
}

Failure bad_rule(std::string_view why) { return fail(Code::invalid_request, why); }

// Takes ":PORT", and the brackets that an IPv6 address needs before one, off the text.
Result<uint16_t> take_port(std::string_view& text) {
  std::optional<std::string_view> digits;
  if (text.starts_with('[') && text.find(']') != std::string_view::npos) {
    const std::string_view rest = text.substr(text.find(']') + 1);
    text = text.substr(1, text.find(']') - 1);
    if (!rest.empty()) {
      digits = rest.starts_with(':') ? rest.substr(1) : "";
    }
  } else if (std::ranges::count(text, ':') == 1) {
    digits = text.substr(text.find(':') + 1);
    text = text.substr(0, text.find(':'));
  }
  const uint16_t port = digits ? parse_number<uint16_t>(*digits).value_or(0) : 0;
  if (digits && port == 0) {
    return bad_rule("its port must be one number from 1 to 65535");
  }
  return port;
}

Result<Rule> parse_named(std::string_view text, uint16_t port) {
  const bool is_wild = text.starts_with("*.");
  text.remove_prefix(is_wild ? 2 : 0);
  if (text.find('*') != std::string_view::npos) {
    return bad_rule(R"("*" stands alone, or at the start as in *.example.com)");
  }
  if (text.find('/') != std::string_view::npos) {
    return bad_rule("a rule has no path, and a range is written as 192.0.2.0/24");
  }
  if (std::ranges::any_of(text, [](unsigned char letter) { return letter >= 0x80; })) {
    return bad_rule("write a name that is not ASCII in its xn-- form");
  }
  auto name = normal_name(text);
  if (!name) {
    return bad_rule("it is not a group, a domain, *.domain, an address or a CIDR range");
  }
  const bool has_dot = text.find('.') != std::string_view::npos;
  const auto plain = has_dot ? Rule::Kind::name : Rule::Kind::group;
  return Rule{.kind = is_wild ? Rule::Kind::subdomains : plain, .name = *name, .port = port};
}

}  // namespace

std::optional<std::string> normal_name(std::string_view text) {
  text.remove_suffix(text.ends_with('.') ? 1 : 0);
  std::string name(text);
  for (char& letter : name) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  const auto labels = split(name, '.');
  const auto is_label = [](std::string_view label) {
    return !label.empty() && label.size() <= 63 && std::ranges::all_of(label, is_name_letter);
  };
  if (name.size() > 253 || !std::ranges::all_of(labels, is_label)) {
    return std::nullopt;
  }
  // The C library reads 2130706433 and 0x7f.0x1 as addresses.
  const std::string_view last = labels.back();
  const bool is_number = last.find_first_not_of("0123456789") == std::string_view::npos;
  return is_number || last.starts_with("0x") ? std::nullopt : std::optional(name);
}

std::optional<Target> Target::of(std::string_view host, uint16_t port) {
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (const auto address = Address::parse(host)) {
    return Target{"", address, port};
  }
  const auto name = normal_name(host);
  return name ? std::optional(Target{*name, std::nullopt, port}) : std::nullopt;
}

std::string Target::host() const {
  if (!name.empty() || !address) {
    return name;
  }
  return address->is_v4() ? address->text() : cat('[', address->text(), ']');
}

std::string Target::text() const { return port == 0 ? host() : cat(host(), ':', port); }

Result<Rule> Rule::parse(std::string_view text) {
  if (text.find("://") != std::string_view::npos) {
    return bad_rule("it is a URL; give only its host, and its port if you like");
  }
  DSEC_TRY(port, take_port(text));
  if (text == "*") {
    return Rule{.port = port};
  }
  const auto range = Cidr::parse(text);
  if (!range) {
    return parse_named(text, port);
  }
  if (Address::parse(text.substr(0, text.find('/'))) != range->first) {
    return bad_rule(cat("its address is not the first of the range; write ", range->text()));
  }
  return Rule{.kind = Kind::addresses, .range = *range, .port = port};
}

bool Rule::matches(const Target& target) const {
  if (port != 0 && target.port != 0 && port != target.port) {
    return false;
  }
  switch (kind) {
    case Kind::everything:
      return true;
    case Kind::name:
      return target.name == name;
    case Kind::subdomains:
      return target.name.size() > name.size() && target.name.ends_with(name) &&
             target.name[target.name.size() - name.size() - 1] == '.';
    case Kind::addresses:
      return target.address && range.contains(*target.address);
    case Kind::group:
      break;
  }
  return false;
}

std::string Rule::text() const {
  std::string host = kind == Kind::everything ? "*" : name;
  if (kind == Kind::subdomains) {
    host.insert(0, "*.");
  } else if (kind == Kind::name && name.find('.') == std::string::npos) {
    host += '.';
  } else if (kind == Kind::addresses) {
    host = range.first.is_v4() ? range.text() : cat('[', range.text(), ']');
  }
  return port == 0 ? host : cat(host, ':', port);
}

Rule rule_for(const Target& target) {
  const auto kind = target.name.empty() ? Rule::Kind::addresses : Rule::Kind::name;
  return {kind, target.name, {target.address.value_or(Address())}, target.port};
}

bool any_matches(const std::vector<Rule>& rules, const Target& target) {
  return std::ranges::any_of(rules, [&](const Rule& rule) { return rule.matches(target); });
}

bool Rules::denies(const Target& target) const {
  return std::ranges::any_of(denied, [&](const Rule& rule) {
    return rule.matches(target) && (target.port != 0 || rule.port == 0);
  });
}

bool Rules::allows(const Target& target) const {
  return any_matches(allowed, target) && !denies(target);
}

bool Rules::ignores_names(uint16_t port) const {
  const auto is_named = [](const Rule& rule) { return !rule.name.empty(); };
  return any_matches(allowed, {.port = port}) && std::ranges::none_of(denied, is_named);
}

bool Rules::rests_on_name(const Target& target) const {
  return !any_matches(allowed, {.address = target.address, .port = target.port});
}

}  // namespace dsec::network
