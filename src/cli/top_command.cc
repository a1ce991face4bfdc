// dsec top.
#include <cstdio>
#include <thread>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

struct TopOptions {
  std::optional<std::string> job, sort;
  std::optional<int64_t> limit;
  std::optional<double> interval_s;
  bool once = false;
  bool json = false;
};

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string percent_of_core(const json::object& use) {
  return cat(std::llround(real_at(use, "cpu_cores").value_or(0) * 100), '%');
}

Row with_use(Row row, const json::object& use) {
  row.insert(row.end(), {cat(size_at(use, "commands")), percent_of_core(use)});
  for (const char* name : {"private_bytes", "shared_bytes", "cache_bytes", "swapped_bytes"}) {
    row.push_back(format_size(size_at(use, name)));
  }
  return row;
}

Row with_use_headings(Row row) {
  row.insert(row.end(), {"COMMANDS", "CPU", "PRIVATE", "SHARED", "CACHE", "SWAPPED"});
  return row;
}

std::string top_text(const json::object& usage) {
  const json::object& node = object_at(usage, "node");
  std::vector<Row> jobs{with_use_headings({"JOB", "SANDBOXES"})};
  for (const json::object& job : objects_at(usage, "jobs")) {
    jobs.push_back(with_use({or_dash(text_at(job, "job")), cat(size_at(job, "sandboxes"))}, job));
  }
  std::vector<Row> sandboxes{with_use_headings({"ID", "JOB", "STATE", "QOS"})};
  for (const json::object& one : objects_at(usage, "sandboxes")) {
    sandboxes.push_back(with_use({text_at(one, "id"), or_dash(text_at(one, "job")),
                                  text_at(one, "state"), text_at(one, "qos")},
                                 one));
  }
  return cat(printable(text_at(node, "name")), ": ",
             format_count(size_at(node, "sandboxes"), "sandbox", "sandboxes"), ", ",
             format_count(size_at(node, "commands"), "command", "commands"), " running, CPU ",
             percent_of_core(node), " of ", 100 * size_at(node, "cores"),
             "%\nmemory: ", format_size(size_at(node, "free_bytes")), " free of ",
             format_size(size_at(node, "capacity_bytes")), ", ",
             format_size(size_at(node, "requested_bytes")),
             " requested; pressure: ", printable(text_at(node, "pressure")),
             "\nwaiting: ", format_count(size_at(node, "queued_creates"), "create", "creates"),
             ", ", format_count(size_at(node, "held_commands"), "command", "commands"),
             "; evicted: ", size_at(node, "evictions"), "\n\n", format_table(jobs), '\n',
             format_table(sandboxes));
}

Result<> show_top(Api& api, const TopOptions& options) {
  constexpr std::string_view kClearScreen = "\x1b[H\x1b[2J";
  const bool is_live = !options.once && !options.json && isatty(STDOUT_FILENO) == 1;
  Call call{.method = "GET", .path = {"usage"}};
  call.query = {{"limit", cat(options.limit.value_or(10))}, {"sort", options.sort.value_or("cpu")}};
  if (options.job) {
    call.query.emplace_back("job", *options.job);
  }
  while (true) {
    DSEC_TRY(usage, api.call(call));
    DSEC_CHECK(print(options.json ? to_text(usage) + "\n"
                                  : cat(is_live ? kClearScreen : "", top_text(usage))));
    if (!is_live) {
      return {};
    }
    std::this_thread::sleep_for(from_seconds(options.interval_s.value_or(2)));
  }
}

}  // namespace

std::vector<Command> top_grammar(Arguments& to) {
  const auto options = std::make_shared<TopOptions>();
  return {
      {"top",
       "Watch the node's load, and its heaviest jobs and sandboxes",
       {{"--job", &options->job, "NAME", "Only this job's sandboxes"},
        {"--sort", &options->sort, "BY", "cpu (default) or memory"},
        {"-n,--limit", &options->limit, "COUNT", "Rows in each table; default 10", {{0, 20'000}}},
        {"--interval", &options->interval_s, "SECONDS", "Between views; default 2", {{1, 3600}}},
        node_option(to),
        {"--once", &options->once, "", "Print one view, as into a pipe"},
        {"--json", &options->json, "", "Print one view as JSON"}},
       as_client_of_node(to, [options](Api& api) { return show_top(api, *options); })}};
}

}  // namespace dsec::cli
