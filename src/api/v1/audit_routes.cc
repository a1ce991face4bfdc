// Reading what the audit has found and which files have changed, and ending a sandbox's set-up.
#include "api/v1/audit_routes.h"

#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/routes.h"
#include "async/lanes.h"
#include "node/audit/audits.h"
#include "node/audit/changed_files.h"

namespace dsec::api::v1 {
namespace {

json::value text_if_any(const std::string& bytes) {
  return bytes.empty() ? json::value() : text(bytes);
}

json::object audit_json(const Record& record, const std::vector<Finding>& all,
                        const std::vector<std::string>& present_gaps) {
  json::array findings;
  json::array gaps = list_of(present_gaps).as_array();
  for (const Finding& finding : all) {
    if (finding.kind == audit::FindingKind::gap) {
      gaps.push_back(text(finding.detail));
      continue;
    }
    findings.push_back(json::object{{"kind", name_of(finding.kind)},
                                    {"detail", text(finding.detail)},
                                    {"step", text_if_any(finding.step)},
                                    {"index", finding.index},
                                    {"at", timestamp(finding.at_ms)},
                                    {"count", finding.count}});
  }
  return {{"sandbox", text(record.id)},
          {"key", text_if_any(record.key)},
          {"findings", std::move(findings)},
          {"gaps", std::move(gaps)}};
}

Task<Result<json::object>> audit_of(Node& node, SandboxPtr sandbox) {
  DSEC_CO_TRY(findings, co_await node.findings().read(sandbox));
  co_return audit_json(sandbox->record, findings, node.audits().gaps(*sandbox));
}

Task<Result<>> audit_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  DSEC_CO_TRY(answer, co_await audit_of(call.node, sandbox));
  co_return co_await call.answer(200, std::move(answer));
}

struct AuditBeginBody {
  audit::Rules rules;
  std::string step;

  Form form() {
    Form all = audit_fields(rules);
    all.push_back(step_field(step));
    return all;
  }
};

Task<Result<>> begin_audit(Call& call) {
  AuditBeginBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(body.step);
  DSEC_CO_TRY(replayed, co_await call.node.audits().begin(sandbox, body.rules, step));
  co_return co_await call.answer_empty(replayed);
}

struct AuditPageQuery {
  int64_t limit = 100;
  std::string cursor = "0";

  Form form() {
    return {{"limit", &limit, "The most sandboxes in the page.", {1, 1000}},
            {"cursor", &cursor, "The last page's next_cursor.", kName}};
  }
};

// Nothing for a sandbox that has a successor, or has just been forgotten.
Task<Result<json::object>> audit_in_job(Call& call, const Record& record) {
  DSEC_CO_TRY(is_superseded, co_await call.has_successor(record));
  const auto sandbox = co_await call.node.sandboxes().find(record.id);
  if (is_superseded || (!sandbox && sandbox.error().code == Code::not_found)) {
    co_return json::object();
  }
  DSEC_CO_CHECK(sandbox);
  co_return co_await audit_of(call.node, *sandbox);
}

Task<Result<>> audit_job(Call& call) {
  constexpr size_t kAtOnce = 8;
  constexpr size_t kMostFindings = 10'000;
  AuditPageQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(job, job_of(call));
  const auto serial = parse_number<int64_t>(query.cursor);
  if (!serial) {
    co_return fail(Code::invalid_request, "\"cursor\" must be a next_cursor from an earlier page");
  }
  const auto limit = static_cast<size_t>(query.limit);
  const ListFilter filter{.job = job, .after_serial = *serial, .limit = limit + 1};
  DSEC_CO_TRY(records, co_await call.node.sandboxes().list(filter));

  json::array audits;
  const size_t wanted = std::min(limit, records.size());
  size_t done = 0;
  for (size_t findings = 0; done < wanted && findings < kMostFindings;) {
    std::vector<Result<json::object>> batch(std::min(kAtOnce, wanted - done));
    const std::function<Task<>(size_t)> fetch = [&](size_t number) -> Task<> {
      batch[number] = co_await audit_in_job(call, records[done + number]);
    };
    co_await in_lanes(batch.size(), kAtOnce, fetch);
    for (Result<json::object>& one : batch) {
      DSEC_CO_TRY(answer, std::move(one));
      if (!answer.empty()) {
        findings += answer["findings"].as_array().size();
        audits.push_back(std::move(answer));
      }
    }
    done += batch.size();
    co_await let_others_run();
  }
  json::object page;
  page["audits"] = std::move(audits);
  page["next_cursor"] = text_if_any(done < records.size() ? cat(records[done - 1].serial) : "");
  co_return co_await call.answer(200, std::move(page));
}

struct ChangesQuery {
  int64_t limit = 1000;

  Form form() { return {{"limit", &limit, "The most paths.", {1, 10'000}}}; }
};

json::object changed_path_json(const audit::ChangedPath& change) {
  constexpr const char* kHow[] = {"added", "modified", "deleted"};
  const bool has_size = S_ISREG(change.mode) && change.how != audit::ChangedPath::How::deleted;
  return {{"path", text(change.path)},
          {"change", kHow[static_cast<size_t>(change.how)]},
          {"type", S_ISREG(change.mode)   ? "file"
                   : S_ISDIR(change.mode) ? "folder"
                   : S_ISLNK(change.mode) ? "link"
                                          : "other"},
          {"size_bytes", has_size ? json::value(change.size_bytes) : json::value()}};
}

Task<Result<>> list_changed_files(Call& call) {
  ChangesQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const auto most = static_cast<size_t>(query.limit);
  DSEC_CO_TRY(changes, co_await changed_files(call.node.stacks(), sandbox, most));
  json::object answer;
  std::ranges::transform(changes.paths, std::back_inserter(answer["changes"].emplace_array()),
                         changed_path_json);
  answer["truncated"] = changes.truncated;
  co_return co_await call.answer(200, std::move(answer));
}

constexpr Route kAuditRoutes[] = {
    {"GET", "/v1/sandboxes/{id}/audit", audit_sandbox, "List a sandbox's findings", 200, "Audit"},
    {"POST", "/v1/sandboxes/{id}/audit/begin", begin_audit, "End a sandbox's set-up", 204, "",
     form_of<AuditBeginBody>},
    {"GET", "/v1/sandboxes/{id}/changes", list_changed_files, "List a sandbox's changed files", 200,
     "Changes", nullptr, form_of<ChangesQuery>},
    {"GET", "/v1/jobs/{job}/audit", audit_job, "List the findings of a job's sandboxes", 200,
     "Audits", nullptr, form_of<AuditPageQuery>},
};

}  // namespace

std::span<const Route> audit_routes() { return kAuditRoutes; }

Form audit_fields(audit::Rules& rules) {
  constexpr Range kSize{0, 16 * kKiB};
  return {
      {"canaries", &rules.canaries, "Files and folders whose opening is a finding.", kSize},
      {"protected", &rules.protect, "Absolute globs. Any change to them is a finding.", kSize},
      {"editable", &rules.editable, "Absolute globs. No change to them is a finding.", kSize},
  };
}

json::object audit_schemas() {
  return json::parse(R"({
    "Finding": {
      "type": "object",
      "properties": {
        "kind": {"type": "string"}, "detail": {"type": "string"},
        "step": {"type": ["string", "null"]}, "index": {"type": "integer"},
        "at": {"type": "string"}, "count": {"type": "integer"}},
      "required": ["kind", "detail", "step", "index", "at", "count"]},
    "Audit": {
      "type": "object",
      "properties": {
        "sandbox": {"type": "string"}, "key": {"type": ["string", "null"]},
        "findings": {"type": "array", "items": {"$ref": "#/components/schemas/Finding"}},
        "gaps": {"type": "array", "items": {"type": "string"}}},
      "required": ["sandbox", "key", "findings", "gaps"]},
    "Audits": {
      "type": "object",
      "properties": {
        "audits": {"type": "array", "items": {"$ref": "#/components/schemas/Audit"}},
        "next_cursor": {"type": ["string", "null"]}},
      "required": ["audits", "next_cursor"]},
    "Change": {
      "type": "object",
      "properties": {
        "path": {"type": "string"}, "change": {"type": "string"}, "type": {"type": "string"},
        "size_bytes": {"type": ["integer", "null"]}},
      "required": ["path", "change", "type", "size_bytes"]},
    "Changes": {
      "type": "object",
      "properties": {
        "changes": {"type": "array", "items": {"$ref": "#/components/schemas/Change"}},
        "truncated": {"type": "boolean"}},
      "required": ["changes", "truncated"]}
  })")
      .as_object();
}

}  // namespace dsec::api::v1
