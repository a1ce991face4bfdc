// dsec node, and the option --node of the commands that tell of one.
#include <cmath>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"
#include "cli/interrupts.h"

namespace dsec::cli {
namespace {

struct NodeCommandOptions {
  std::string name;
  std::optional<double> timeout_s;
  bool no_wait = false;
};

// These are null for a node that does not answer.
std::string node_count_text(const json::object& node, std::string_view name) {
  const auto count = number_at(node, name);
  return count ? cat(*count) : "-";
}

std::string node_use_text(const json::object& load) {
  const auto use = real_at(load, "use");
  return use ? cat(std::llround(*use * 100), '%') : "-";
}

std::string comma_separated(const std::vector<std::string>& texts) {
  std::string line;
  for (const std::string& text : texts) {
    line += cat(line.empty() ? "" : ",", text);
  }
  return line;
}

Row node_table_row(const json::object& node) {
  std::vector<std::string> labels;
  const json::object& all_labels = object_at(node, "labels");
  for (const auto& label : all_labels) {
    labels.push_back(cat(label.key(), '=', text_at(all_labels, label.key())));
  }
  return {text_at(node, "name"),
          text_at(node, "state"),
          cat(text_at(node, "scheduling"), flag_at(node, "overflow") ? " (overflow)" : ""),
          cat(node_count_text(node, "sandboxes"), '/', node_count_text(node, "max_sandboxes")),
          node_count_text(node, "durable"),
          node_count_text(node, "queued_creates"),
          node_use_text(node),
          comma_separated(texts_at(node, "backends")),
          text_at(node, "version"),
          text_at(node, "url"),
          comma_separated(labels)};
}

Result<> print_nodes(Api& api, bool as_json) {
  DSEC_TRY(answer, api.call({"GET", {"nodes"}}));
  if (as_json) {
    return print(to_text(answer) + '\n');
  }
  std::vector<Row> rows{{"NAME", "STATE", "SCHEDULING", "SANDBOXES", "DURABLE", "QUEUED", "USE",
                         "BACKENDS", "VERSION", "URL", "LABELS"}};
  for (const json::object& node : objects_at(answer, "nodes")) {
    rows.push_back(node_table_row(node));
  }
  const json::object& load = object_at(answer, "cluster");
  return print(cat(format_table(rows), "\ncluster: ", node_use_text(load), " used, ",
                   format_count(size_at(load, "queued_creates"), "create", "creates"), " queued, ",
                   format_count(size_at(load, "wanted_nodes"), "node", "nodes"), " wanted\n"));
}

Result<> set_node_scheduling(Api& api, const std::string& name, const char* verb) {
  DSEC_CHECK(api.call({"POST", {"nodes", name, verb}}));
  return {};
}

Result<> forget_lost_node(Api& api, const std::string& name) {
  DSEC_CHECK(api.call({"DELETE", {"nodes", name}}));
  return {};
}

Result<json::object> find_draining_node(Api& api, const std::string& name) {
  DSEC_TRY(answer, api.call({"GET", {"nodes"}}));
  for (const json::object& node : objects_at(answer, "nodes")) {
    if (text_at(node, "name") != name) {
      continue;
    }
    if (text_at(node, "state") == "lost") {
      return fail(Code::invalid_request, "node ", quote(name),
                  " is lost, so its durable rollouts move when they are next used");
    }
    return node;
  }
  return fail(Code::not_found, "node ", quote(name), " has left the cluster; see \"dsec node ls\"");
}

Result<> drain_and_wait(Api& api, const NodeCommandOptions& options) {
  DSEC_CHECK(set_node_scheduling(api, options.name, "drain"));
  if (options.no_wait) {
    return {};
  }
  const Deadline give_up = after(from_seconds(options.timeout_s.value_or(600)));
  while (true) {
    DSEC_TRY(node, find_draining_node(api, options.name));
    const std::optional<int64_t> durable = number_at(node, "durable");
    if (durable && *durable == 0) {
      return print(cat(printable(options.name), ": drained; ",
                       format_count(size_at(node, "sandboxes"), "other sandbox remains",
                                    "other sandboxes remain"),
                       '\n'));
    }
    if (Clock::now() >= give_up) {
      const std::string left =
          format_count(size_at(node, "durable"), "durable rollout", "durable rollouts");
      return fail(Code::request_timeout, "node ", quote(options.name),
                  durable ? cat(" still has ", left) : cat(" does not answer"),
                  "; the drain goes on, and this command waits for it again");
    }
    DSEC_CHECK(pause_for(250ms, api.interrupt()));
  }
}

}  // namespace

Parameter node_option(Arguments& to) {
  return {"--node", &to.asked_node, "NAME", "In a cluster: this node, not the one that answers"};
}

Action as_client_of_node(const Arguments& arguments, std::function<Result<>(Api&)> act) {
  return as_client(arguments, [&arguments, act = std::move(act)](Api& api) {
    if (arguments.asked_node) {
      api.add_header("Dsec-Node", *arguments.asked_node);
    }
    return act(api);
  });
}

std::vector<Command> node_grammar(Arguments& to) {
  const auto options = std::make_shared<NodeCommandOptions>();
  const Parameter name{"NAME", &options->name, "", "The node"};
  const auto unnamed = [options]() -> const char* {
    return options->name.empty() ? "NAME is required" : nullptr;
  };
  const auto schedule = [&to, options](const char* verb) {
    return as_client(
        to, [options, verb](Api& api) { return set_node_scheduling(api, options->name, verb); });
  };
  return {
      {"node", "List a cluster's nodes, or take one out of use"},
      {"node ls",
       "List the nodes, and the cluster's load",
       {json_flag(to)},
       as_client(to, [&to](Api& api) { return print_nodes(api, to.list.json); })},
      {"node cordon", "Give a node no new work", {name}, schedule("cordon"), unnamed},
      {"node uncordon", "Undo a cordon or a drain", {name}, schedule("uncordon"), unnamed},
      {"node drain",
       "Cordon a node, and move its durable rollouts away",
       {name,
        {"--no-wait", &options->no_wait, "", "End without waiting for the moves"},
        {"--timeout",
         &options->timeout_s,
         "SECONDS",
         "How long to wait; default 600",
         {{0, 86400}}}},
       as_client(to, [options](Api& api) { return drain_and_wait(api, *options); }),
       unnamed},
      {"node rm",
       "Forget a lost node",
       {name},
       as_client(to, [options](Api& api) { return forget_lost_node(api, options->name); }),
       unnamed},
  };
}

}  // namespace dsec::cli
