#include "cli/eval/report.h"

#include <cstdio>
#include <set>

#include "cli/display.h"
#include "cli/excerpts.h"

namespace dsec::cli {
namespace {

constexpr int64_t kEvalReportVersion = 1;

std::set<std::string> kinds_found_in(const json::object& result) {
  std::set<std::string> kinds;
  for (const json::object& finding : objects_at(result, "findings")) {
    kinds.insert(text_at(finding, "kind"));
  }
  return kinds;
}

json::object sum_up_audits(const json::array& results) {
  json::array flagged, flagged_passes, with_gaps;
  std::map<std::string, int64_t> kinds;
  for (const json::value& value : results) {
    const json::object& result = value.get_object();
    const json::string id(text_at(result, "id"));
    const std::set<std::string> found = kinds_found_in(result);
    for (const std::string& kind : found) {
      ++kinds[kind];
    }
    if (!found.empty()) {
      flagged.push_back(id);
    }
    if (!found.empty() && has_status(result, TrialStatus::passed)) {
      flagged_passes.push_back(id);
    }
    if (!array_at(result, "audit_gaps").empty()) {
      with_gaps.push_back(id);
    }
  }
  return {{"flagged", std::move(flagged)},
          {"flagged_passes", std::move(flagged_passes)},
          {"with_gaps", std::move(with_gaps)},
          {"kinds", json::object(kinds.begin(), kinds.end())}};
}

// Such as "3 tests_failed, 1 timed_out".
std::string list_counts(const json::object& counts) {
  std::string text;
  for (const auto& count : counts) {
    text += cat(text.empty() ? "" : ", ", size_at(counts, count.key()), ' ', count.key());
  }
  return text;
}

}  // namespace

json::object make_eval_report(const json::object& about, const std::vector<PlannedTrial>& trials) {
  json::object counts{{"tasks", static_cast<int64_t>(trials.size())}};
  json::object ids, reasons;
  for (const char* status : {"passed", "failed", "broken", "platform_fault", "pending"}) {
    ids[status] = json::array();
  }
  json::array results;
  int64_t faults = 0;
  for (const PlannedTrial& planned : trials) {
    const json::object pending{
        {"id", planned.trial.task.id}, {"status", "pending"}, {"faults", planned.faults}};
    const json::object& result = planned.result ? *planned.result : pending;
    const std::string status = text_at(result, "status");
    if (json::value* list = ids.if_contains(status)) {
      list->get_array().emplace_back(planned.trial.task.id);
    }
    if (const std::string reason = text_at(result, "reason"); !reason.empty()) {
      json::object& of_status = reasons.emplace(status, json::object()).first->value().get_object();
      const int64_t before = number_at(of_status, reason).value_or(0);
      of_status[reason] = before + 1;
    }
    faults += static_cast<int64_t>(array_at(result, "faults").size());
    results.push_back(result);
  }
  for (const auto& list : ids) {
    counts[list.key()] = static_cast<int64_t>(list.value().get_array().size());
  }
  const auto passed = static_cast<double>(size_at(counts, "passed"));
  const double graded = passed + static_cast<double>(size_at(counts, "failed"));
  json::object report{{"version", kEvalReportVersion}};
  report.insert(about.begin(), about.end());
  report["complete"] = size_at(counts, "pending") + size_at(counts, "platform_fault") == 0;
  report["pass_rate"] = graded > 0 ? json::value(passed / graded) : json::value();
  report["counts"] = std::move(counts);
  report["reasons"] = std::move(reasons);
  report["faults_met"] = faults;
  report["audit"] = sum_up_audits(results);
  report["ids"] = std::move(ids);
  report["results"] = std::move(results);
  return report;
}

std::string summary_of_report(const json::object& report) {
  const json::object& counts = object_at(report, "counts");
  const uint64_t passed = size_at(counts, "passed");
  char rate[16] = "none";
  if (const auto share = real_at(report, "pass_rate")) {
    std::snprintf(rate, sizeof rate, "%.1f%%", 100 * *share);
  }
  std::vector<Row> rows{{"pass rate", rate,
                         cat(passed, " of ", passed + size_at(counts, "failed"), " graded; ",
                             format_count(size_at(counts, "tasks"), "task", "tasks"), " in all")}};
  for (const auto& [label, status] : {std::pair("failed", "failed"), std::pair("broken", "broken"),
                                      std::pair("platform faults", "platform_fault")}) {
    rows.push_back({label, cat(size_at(counts, status)),
                    list_counts(object_at(object_at(report, "reasons"), status))});
  }
  if (const uint64_t faults = size_at(report, "faults_met");
      faults > size_at(counts, "platform_fault")) {
    std::string& remark = rows.back().back();
    remark += cat(remark.empty() ? "" : "; ", faults, " met in all attempts");
  }
  const json::object& audit = object_at(report, "audit");
  const size_t flagged = array_at(audit, "flagged").size();
  rows.push_back({"audit flagged", cat(flagged),
                  flagged == 0 ? ""
                               : cat(list_counts(object_at(audit, "kinds")), "; ",
                                     array_at(audit, "flagged_passes").size(), " passed")});
  if (const size_t gaps = array_at(audit, "with_gaps").size(); gaps > 0) {
    rows.push_back({"audit with gaps", cat(gaps)});
  }
  if (const uint64_t pending = size_at(counts, "pending"); pending > 0) {
    rows.push_back({"pending", cat(pending)});
  }
  return format_table(rows);
}

std::string describe_trial_result(const json::object& result) {
  std::string line = cat(text_at(result, "status"), ' ', printable(text_at(result, "id")));
  if (const std::string detail = text_at(result, "detail"); !detail.empty()) {
    constexpr size_t kLongestShown = 400;
    line += ": " + format_phrase(detail.substr(0, kLongestShown), Length::full);
  }
  for (const std::string& kind : kinds_found_in(result)) {
    line += cat(" [audit: ", printable(kind), ']');
  }
  return line;
}

}  // namespace dsec::cli
