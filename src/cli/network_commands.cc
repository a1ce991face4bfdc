// dsec network and dsec recording, and the network's flags of other commands.
#include <algorithm>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"
#include "cli/network_fields.h"

namespace dsec::cli {
namespace {

struct RuleChange {
  NetworkOptions added;
  std::vector<std::string> removed;
  bool reset = false;
};

Result<json::object> change_rules(Api& api, const std::string& id, json::object rules,
                                  const RuleChange& change) {
  for (const std::string& name : change.removed) {
    if (rules.erase(name) == 0) {
      return fail(Code::invalid_request, "sandbox ", id, " has no rule ", quote(name),
                  "; \"dsec network ", id, "\" lists them");
    }
  }
  DSEC_TRY(added, rules_of(change.added));
  for (const auto& rule : added) {
    rules[rule.key()] = rule.value();
  }
  json::object body{{"network_rules", std::move(rules)}, {"step", unique_name()}};
  return api.call({.method = "PUT",
                   .path = {"sandboxes", id, "network"},
                   .json = std::move(body),
                   .patience = kTypingPatience});
}

Result<> network_command(Api& api, const std::string& id, const RuleChange& change, bool as_json) {
  DSEC_TRY(sandbox, api.call({"GET", {"sandboxes", id}}));
  json::object rules = change.reset ? json::object() : object_at(sandbox, "network_rules");
  const NetworkOptions& added = change.added;
  if (change.reset || !change.removed.empty() || !added.allowed.empty() || !added.denied.empty()) {
    DSEC_TRY(changed, change_rules(api, id, std::move(rules), change));
    rules = object_at(changed, "network_rules");
  }
  if (as_json) {
    return print(to_text(rules) + '\n');
  }
  std::vector<Row> rows = {{"RULE", "EFFECT"}};
  for (const auto& rule : rules) {
    rows.push_back({std::string(rule.key()), rule.value() == true ? "allow" : "deny"});
  }
  return print(format_table(rows));
}

Result<> list_recordings(Api& api, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"recordings"}}));
  if (as_json) {
    return print(to_text(array_at(answer, "recordings")) + '\n');
  }
  std::vector<Row> rows = {{"NAME", "RESPONSES", "SIZE"}};
  for (const json::object& recording : objects_at(answer, "recordings")) {
    rows.push_back({text_at(recording, "name"), cat(size_at(recording, "responses")),
                    format_size(size_at(recording, "size_bytes"))});
  }
  return print(format_table(rows));
}

Result<> remove_recordings(Api& api, const std::vector<std::string>& names) {
  std::vector<Call> calls;
  calls.reserve(names.size());
  for (const std::string& name : names) {
    calls.push_back({"DELETE", {"recordings", name}});
  }
  return call_each(api, calls);
}

}  // namespace

std::vector<Parameter> rule_parameters(NetworkOptions& to) {
  return {
      {"--allow", &to.allowed, "RULE",
       "Open a group (pypi, npm, apt), domain, *.domain, CIDR or *, each with an optional :PORT"},
      {"--deny", &to.denied, "RULE", "Close one; this wins over --allow"},
  };
}

std::vector<Parameter> secret_parameters(NetworkOptions& to) {
  return {
      {"--secret", &to.named_secrets, "NAME", "Use a secret of the server's config"},
      {"--secret-env", &to.secret_variables, "HOST[/HEADER]=VAR",
       "Add a header to requests for HOST, with the value of your variable"},
      {"--secret-file", &to.secret_files, "HOST[/HEADER]=FILE", "The same, from a file"},
  };
}

std::vector<Parameter> network_parameters(NetworkOptions& to) {
  return joined(
      joined(rule_parameters(to), secret_parameters(to)),
      {{"--network", &to.rules, "RULE=BOOL", "The same as --allow or --deny"},
       {"--private-network", &to.private_network, "NAME", "Reach the job's others that name it"},
       {"--network-name", &to.name, "NAME", "Its host name there"},
       {"--record", &to.record, "NAME", "Keep HTTP answers in this recording, and reuse them"},
       {"--replay", &to.replay, "NAME", "Answer from this recording alone", {}, "--record"},
       {"--record-host", &to.recorded_hosts, "RULE", "Record or replay only these hosts"},
       {"--network-mbps", &to.mbps, "MBIT", "Limit on bandwidth, each second"},
       {"--network-connections", &to.connections_per_s, "COUNT",
        "Limit on new connections, each second"}});
}

std::vector<Command> network_grammar(Arguments& to) {
  const auto change = std::make_shared<RuleChange>();
  const auto names = std::make_shared<std::vector<std::string>>();
  const auto show_or_change = [&to, change](Api& api) {
    return network_command(api, to.sandbox_id, *change, to.list.json);
  };
  return {
      {"network", "Show a sandbox's network rules, or change them",
       joined(rule_parameters(change->added),
              {{"ID", &to.sandbox_id, "", "The sandbox"},
               {"--remove", &change->removed, "RULE", "Take this rule away"},
               {"--reset", &change->reset, "", "Take all its rules away first", {}, "--remove"},
               json_flag(to)}),
       as_client(to, show_or_change)},
      {"recording", "Recorded HTTP answers: ls, rm"},
      {"recording ls",
       "List recordings",
       {json_flag(to)},
       as_client(to, [&](Api& api) { return list_recordings(api, to.list.json); })},
      {"recording rm",
       "Delete recordings",
       {{"NAME", names.get(), "", "The recordings"}},
       as_client(to, [names](Api& api) { return remove_recordings(api, *names); }),
       [names] {
         const bool named = !names->empty() && std::ranges::count(*names, "") == 0;
         return named ? nullptr : "NAME is required";
       }},
  };
}

}  // namespace dsec::cli
