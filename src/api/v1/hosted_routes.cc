// Submitting and collecting hosted rollouts.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/create_body.h"
#include "api/v1/verify_body.h"
#include "node/network/networks.h"
#include "node/network/secret_files.h"

namespace dsec::api::v1 {
namespace {

Form without(Form form, std::initializer_list<std::string_view> names) {
  std::erase_if(form,
                [&](const Field& field) { return std::ranges::count(names, field.name) > 0; });
  return form;
}

struct SubmissionBody : ProgramBody {
  std::string key;
  CreateBody sandbox;
  CreateBody worker;
  std::map<std::string, std::string> files;
  double timeout_s = 86400;
  bool keep_sandbox = false;
  bool present = false;
  VerifyBody verify;
  bool has_verify = false;

  Inner inner(CreateBody& body) {
    return {&present,
            std::make_shared<Form>(without(body.form(), {"job", "key", "wait_s", "durable"}))};
  }

  Form form() {
    Form own = {
        {"key", &key, "One rollout for each job and key.", {1, 240}, kRequired},
        {.name = "sandbox",
         .target = inner(sandbox),
         .help = "Where the agent acts.",
         .required = true},
        {.name = "worker",
         .target = inner(worker),
         .help = "Where the program runs.",
         .required = true},
        {"files", &files, "Text by path, written into the worker first.", {0, 16 * kMiB}},
        {"timeout_s", &timeout_s, "For the program. It stops while paused.", kTimeout},
        {"keep_sandbox", &keep_sandbox, "Leave the agent's sandbox alive at the end."},
        {"verify",
         Inner{&has_verify, std::make_shared<Form>(without(verify.form(), {"step", "wait_s"}))},
         "Run on the agent's sandbox once the program has ended."},
    };
    return without(with(std::move(own)), {"step"});
  }
};

Result<Submission> submission_for(const Call& call, SubmissionBody& body) {
  constexpr size_t kMostFiles = 1000;
  if (body.key.ends_with("/worker")) {
    return fail(Code::invalid_request, R"("key" must not end in "/worker", as workers' keys do)");
  }
  if (body.files.size() > kMostFiles) {
    return fail(Code::too_large, "\"files\" may have ", kMostFiles,
                " entries; put more in a layer");
  }
  DSEC_TRY(sandbox, translate(call, body.sandbox));
  DSEC_TRY(worker, translate(call, body.worker));
  if (has_own_secrets(sandbox.description.network) || has_own_secrets(worker.description.network)) {
    return fail(Code::invalid_request, "a hosted rollout is stored, so it takes only secrets from ",
                "the server's config, by name");
  }
  DSEC_TRY(program, body.take_program());
  Submission submission{std::move(sandbox.description),
                        std::move(worker.description),
                        {},
                        std::move(program),
                        in_millis(body.timeout_s),
                        body.keep_sandbox};
  for (auto& [path, text] : body.files) {
    if (static_cast<double>(path.size()) > kPath.most) {
      return fail(Code::invalid_request, "a path in \"files\" may be ", kPath.most, " bytes long");
    }
    submission.files.push_back({path, std::move(text)});
  }
  if (body.has_verify) {
    DSEC_TRY(verify, translate(body.verify));
    submission.has_verify = true;
    submission.verify = std::move(verify);
  }
  return submission;
}

Task<Result<>> submit(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  SubmissionBody body;
  body.sandbox.limits = body.worker.limits = call.node.options().defaults;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_TRY(submission, submission_for(call, body));
  DSEC_CO_CHECK(co_await call.node.networks().check(submission.sandbox.network));
  DSEC_CO_CHECK(co_await call.node.networks().check(submission.worker.network));
  DSEC_CO_TRY(submitted, co_await call.node.hosting().submit(job, body.key, submission));
  co_return co_await call.answer(submitted.existed ? 200 : 201, to_json(submitted.record));
}

Task<Result<>> describe_rollout(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  DSEC_CO_TRY(record, co_await call.node.hosting().find(job, call.parameters[1]));
  co_return co_await call.answer(200, to_json(record));
}

struct CollectQuery {
  std::string cursor = "0";
  int64_t limit = 100;
  double wait_s = 0;

  Form form() {
    return {
        {"cursor", &cursor, "The last page's next_cursor.", {1, 60 * kKiB}},
        {"limit", &limit, "The page's length, at most.", {1, 1000}},
        {"wait_s", &wait_s, "How long to wait for one to finish.", {0, 300}},
    };
  }
};

Task<Result<>> collect(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  CollectQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  const auto cursor = parse_number<int64_t>(query.cursor);
  if (!cursor || *cursor < 0) {
    co_return fail(Code::invalid_request, "\"cursor\" must be a next_cursor from an earlier page");
  }
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  const Deadline deadline = after(from_seconds(query.wait_s));
  DSEC_CO_TRY(collected, co_await call.node.hosting().collect(
                             job, *cursor, static_cast<size_t>(query.limit), deadline, abandoned));
  json::object page;
  page["next_cursor"] =
      cat(collected.finished.empty() ? *cursor : collected.finished.back().finished_at_us);
  page["pending"] = collected.pending;
  json::array& rollouts = page["rollouts"].emplace_array();
  for (const RolloutRecord& record : collected.finished) {
    rollouts.push_back(to_json(record));
  }
  co_return co_await call.answer(200, std::move(page));
}

constexpr Route kHostedRoutes[] = {
    {"POST", "/v1/jobs/{job}/rollouts", submit, "Submit a hosted rollout", 201, "Rollout",
     form_of<SubmissionBody>},
    {"GET", "/v1/jobs/{job}/rollouts", collect, "Collect finished rollouts", 200, "Rollouts",
     nullptr, form_of<CollectQuery>},
    {"GET", "/v1/jobs/{job}/rollouts/{key}", describe_rollout, "Describe a hosted rollout", 200,
     "Rollout"},
};

}  // namespace

Result<cluster::Order> order_of_submission(const Call& call, std::string_view body) {
  DSEC_TRY(job, job_of(call));
  SubmissionBody fields;
  fields.sandbox.limits = fields.worker.limits = call.node.options().defaults;
  DSEC_CHECK(fill_from_json(fields.form(), body));
  DSEC_TRY(submission, submission_for(call, fields));
  cluster::Order order = cluster::order_for(submission.sandbox, job, fields.key, {});
  const cluster::Demand worker = cluster::order_for(submission.worker, job, "", {}).demand;
  cluster::Demand& demand = order.demand;
  order.hash = key_hash(job, fields.key, submission.sandbox.network.private_network);
  demand.kind = cluster::Demand::Kind::hosted;
  demand.needs_vm = demand.needs_vm || worker.needs_vm;
  demand.request_bytes += worker.request_bytes;
  std::ranges::set_union(std::exchange(demand.labels, {}), worker.labels,
                         std::back_inserter(demand.labels));
  return order;
}

Result<Duration> wait_of_collect(const Call& call) {
  CollectQuery query;
  DSEC_CHECK(call.read_query(query.form()));
  return from_seconds(query.wait_s);
}

std::span<const Route> hosted_routes() { return kHostedRoutes; }

}  // namespace dsec::api::v1
