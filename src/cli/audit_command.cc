// dsec audit.
#include <algorithm>
#include <map>
#include <set>

#include "cli/api_client.h"
#include "cli/display.h"
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

struct AuditOptions {
  std::optional<std::string> sandbox_id, job;
  bool json = false;
};

constexpr Duration kAuditPatience = 15min;

std::string findings_table(const json::object& audit) {
  std::vector<Row> rows{{"ENTRY", "STEP", "KIND", "DETAIL"}};
  for (const json::object& finding : objects_at(audit, "findings")) {
    const uint64_t count = size_at(finding, "count");
    const std::string step = text_at(finding, "step");
    rows.push_back({cat(size_at(finding, "index")), step.empty() ? "-" : step,
                    text_at(finding, "kind"),
                    text_at(finding, "detail") + (count > 1 ? cat(" (", count, " times)") : "")});
  }
  return rows.size() > 1 ? format_table(rows) : "no findings\n";
}

Result<> show_sandbox(Api& api, const std::string& id, bool as_json) {
  DSEC_TRY(
      audit,
      api.call({.method = "GET", .path = {"sandboxes", id, "audit"}, .patience = kAuditPatience}));
  if (as_json) {
    return print(to_text(audit) + "\n");
  }
  for (const std::string& gap : texts_at(audit, "gaps")) {
    notify("not seen: " + gap);
  }
  return print(findings_table(audit));
}

// A job's audits, of which only those with findings or gaps are kept.
struct JobSum {
  struct OfKind {
    uint64_t sandboxes = 0;
    uint64_t findings = 0;
  };

  uint64_t sandboxes = 0;
  uint64_t flagged = 0;
  std::map<std::string, OfKind> kinds;
  std::map<std::string, uint64_t> gaps;
  std::vector<json::object> notable;

  void add(json::object audit) {
    std::set<std::string> seen;
    for (const json::object& finding : objects_at(audit, "findings")) {
      OfKind& kind = kinds[text_at(finding, "kind")];
      ++kind.findings;
      kind.sandboxes += seen.insert(text_at(finding, "kind")).second ? 1 : 0;
    }
    for (const std::string& gap : texts_at(audit, "gaps")) {
      ++gaps[gap];
    }
    ++sandboxes;
    flagged += seen.empty() ? 0 : 1;
    if (!seen.empty() || !array_at(audit, "gaps").empty()) {
      notable.push_back(std::move(audit));
    }
  }
};

json::object sum_json(const std::string& job, const JobSum& sum) {
  json::object kinds;
  for (const auto& [name, kind] : sum.kinds) {
    kinds[name] = {{"sandboxes", kind.sandboxes}, {"findings", kind.findings}};
  }
  return {{"job", job},
          {"sandboxes", sum.sandboxes},
          {"flagged", sum.flagged},
          {"kinds", std::move(kinds)},
          {"audits", json::array(sum.notable.begin(), sum.notable.end())}};
}

std::string sum_text(const JobSum& sum) {
  std::string text =
      cat(sum.flagged, " of ", format_count(sum.sandboxes, "sandbox", "sandboxes"), " flagged\n");
  if (sum.flagged == 0) {
    return text;
  }
  std::vector<Row> kinds{{"KIND", "SANDBOXES", "FINDINGS"}};
  for (const auto& [name, kind] : sum.kinds) {
    kinds.push_back({name, cat(kind.sandboxes), cat(kind.findings)});
  }
  std::vector<Row> flagged{{"ID", "KEY", "FINDINGS", "FIRST"}};
  for (const json::object& audit : sum.notable) {
    if (const auto findings = objects_at(audit, "findings"); !findings.empty()) {
      const std::string key = text_at(audit, "key");
      flagged.push_back({text_at(audit, "sandbox"), key.empty() ? "-" : key, cat(findings.size()),
                         cat(text_at(findings[0], "kind"), ": ", text_at(findings[0], "detail"))});
    }
  }
  return cat(text, '\n', format_table(kinds), '\n', format_table(flagged));
}

Result<> show_job(Api& api, const std::string& job, bool as_json) {
  JobSum sum;
  Call call{.method = "GET", .path = {"jobs", job, "audit"}, .patience = kAuditPatience};
  while (true) {
    DSEC_TRY(page, api.call(call));
    for (json::object& audit : objects_at(page, "audits")) {
      sum.add(std::move(audit));
    }
    const std::string cursor = text_at(page, "next_cursor");
    if (cursor.empty()) {
      break;
    }
    call.query.clear();
    call.query.emplace_back("cursor", cursor);
  }
  // A misspelt name must not pass for a clean job.
  if (sum.sandboxes == 0) {
    return fail(Code::not_found, "job ", quote(job), " has no sandboxes; see \"dsec ps -a\"");
  }
  if (as_json) {
    return print(to_text(sum_json(job, sum)) + "\n");
  }
  for (const auto& [gap, count] : sum.gaps) {
    notify(cat("not seen in ", format_count(count, "sandbox", "sandboxes"), ": ", gap));
  }
  return print(sum_text(sum));
}

}  // namespace

std::vector<Command> audit_grammar(Arguments& to) {
  const auto options = std::make_shared<AuditOptions>();
  const auto show = [options](Api& api) {
    return options->job ? show_job(api, *options->job, options->json)
                        : show_sandbox(api, options->sandbox_id.value(), options->json);
  };
  return {{"audit",
           "Show the signs of cheating in a sandbox, or sum up a job's",
           {{"ID", &options->sandbox_id, "", "The sandbox, which may have stopped"},
            {"--job", &options->job, "NAME", "Every sandbox of this job"},
            {"--json", &options->json, "", "Print JSON"}},
           as_client(to, show),
           [options] {
             return options->sandbox_id.has_value() != options->job.has_value()
                        ? nullptr
                        : "give an ID, or --job";
           }}};
}

}  // namespace dsec::cli
