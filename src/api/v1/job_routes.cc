// Pausing and resuming, and what is set for a whole job.
#include <boost/json/value.hpp>

#include "api/json_text.h"
#include "api/v1/answers.h"
#include "api/v1/create_body.h"

namespace dsec::api::v1 {
namespace {

Task<Result<>> pause_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  DSEC_CO_CHECK(co_await call.node.pauses().pause(sandbox, Cause::caller));
  call.node.pauses().reclaim(sandbox);
  co_await Pauses::until_reclaimed(sandbox, after(30s));
  co_return co_await call.answer(200, view(call.node, sandbox->record));
}

Task<Result<>> resume_sandbox(Call& call) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  co_await call.node.sandboxes().check_alive(sandbox);
  DSEC_CO_CHECK(co_await call.node.pauses().resume(sandbox, Cause::caller));
  co_return co_await call.answer(200, view(call.node, sandbox->record));
}

json::object change_answer(const std::string& job, const JobChange& change) {
  return {{"job", text(auth::split_job(job).name)},
          {"sandboxes", change.sandboxes},
          {"changed", change.changed},
          {"reclaimed_bytes",
           change.reclaimed_bytes ? json::value(*change.reclaimed_bytes) : json::value()}};
}

struct PauseQuery {
  bool wait_reclaim = false;

  Form form() { return {{"wait_reclaim", &wait_reclaim, "Answer when the memory is given back."}}; }
};

Task<Result<>> pause_job(Call& call) {
  PauseQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(job, job_of(call));
  DSEC_CO_TRY(change, co_await call.node.jobs().pause(job, Cause::caller, query.wait_reclaim));
  co_return co_await call.answer(200, change_answer(job, change));
}

Task<Result<>> resume_job(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  DSEC_CO_TRY(change, co_await call.node.jobs().resume(job, Cause::caller));
  co_return co_await call.answer(200, change_answer(job, change));
}

Task<Result<>> describe_job(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  JobView described{job, call.node.jobs().settings(job)};
  for (const SandboxPtr& sandbox : call.node.sandboxes().members_of(job)) {
    ++(sandbox->paused() ? described.paused : described.running);
  }
  co_return co_await call.answer(200, to_json(described));
}

Task<Result<>> remove_job(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  DSEC_CO_CHECK(co_await call.node.jobs().remove(job, StopReason::deleted));
  co_await call.node.quotas().until_known(call.caller.project);
  co_return co_await call.answer_empty();
}

struct LeaseBody {
  double ttl_s = 0;
  double remove_after_s = 86400;
  bool new_trainer = false;

  Form form() {
    return {
        {"ttl_s",
         &ttl_s,
         "Unless renewed by then, the job is paused.",
         {0.1, kTtlRange.most},
         kRequired},
        {"remove_after_s", &remove_after_s, "From then until it is removed; 0 is never.",
         kTtlRange},
        {"new_trainer", &new_trainer, "Give the lease a higher trainer's number."},
    };
  }
};

Task<Result<>> set_lease(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  LeaseBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  Lease lease{in_thousandths(body.ttl_s), in_thousandths(body.remove_after_s)};
  lease.trainer = call.node.jobs().settings(job).lease.trainer;
  if (call.errand && call.errand->trainer != 0) {
    lease.trainer = std::max(lease.trainer, call.errand->trainer);
  } else if (body.new_trainer) {
    // From the clock, since a lease that was released leaves nothing to count on from.
    lease.trainer = std::max(lease.trainer + 1, static_cast<uint64_t>(unix_millis()));
  }
  DSEC_CO_CHECK(co_await call.node.jobs().set_lease(job, lease));
  co_return co_await describe_job(call);
}

struct ReleaseQuery {
  int64_t trainer = 0;

  Form form() { return {{"trainer", &trainer, "Leave a later trainer's lease alone.", {1, 1e15}}}; }
};

Task<Result<>> drop_lease(Call& call) {
  ReleaseQuery query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  DSEC_CO_TRY(job, job_of(call));
  const auto trainer = static_cast<uint64_t>(query.trainer);
  if (trainer == 0 || trainer >= call.node.jobs().settings(job).lease.trainer) {
    const Lease none;
    DSEC_CO_CHECK(co_await call.node.jobs().set_lease(job, none));
  }
  co_return co_await call.answer_empty();
}

struct ModelBody {
  ModelEndpoint model;

  Form form() {
    return {
        {"url", &model.url, "An OpenAI client's base URL.", {1, 2048}, kRequired},
        {"api_key", &model.api_key, "Sent as a bearer token, and never shown.", {0, 8192}},
        {"policy_version", &model.policy_version, "Logged with each call.", {0, 256}},
        {"extra_body",
         &model.extra_body,
         "A JSON object as text, set in each call.",
         {0, 64 * kKiB}},
    };
  }
};

Result<> check_model(const ModelEndpoint& model) {
  const auto is_plain = [](std::string_view text) {
    return std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; });
  };
  const auto parts = split(model.url, '/');
  const bool has_host = parts.size() >= 3 && parts[1].empty() && !parts[2].empty();
  if (!has_host || (parts[0] != "http:" && parts[0] != "https:") || !is_plain(model.url) ||
      model.url.find_first_of(" ?#@") != std::string::npos) {
    return fail(Code::invalid_request,
                R"("url" must be like http://HOST:8000/v1, with no query or password)");
  }
  if (!is_plain(model.api_key) || !is_plain(model.policy_version)) {
    return fail(Code::invalid_request,
                R"("api_key" and "policy_version" go in headers, so they must be printable ASCII)");
  }
  if (!model.extra_body.empty() && !is_json_object(model.extra_body)) {
    return fail(Code::invalid_request, R"("extra_body" must be a JSON object, as text)");
  }
  return {};
}

Task<Result<>> set_model(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  ModelBody body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_CHECK(check_model(body.model));
  body.model.url.erase(body.model.url.find_last_not_of('/') + 1);
  DSEC_CO_CHECK(co_await call.node.jobs().set_model(job, body.model));
  co_return co_await describe_job(call);
}

Task<Result<>> drop_model(Call& call) {
  DSEC_CO_TRY(job, job_of(call));
  const ModelEndpoint away;
  DSEC_CO_CHECK(co_await call.node.jobs().set_model(job, away));
  co_return co_await call.answer_empty();
}

constexpr Route kJobRoutes[] = {
    {"POST", "/v1/sandboxes/{id}/pause", pause_sandbox, "Freeze a sandbox, and take its memory",
     200, "Sandbox"},
    {"POST", "/v1/sandboxes/{id}/resume", resume_sandbox, "Resume a sandbox", 200, "Sandbox"},
    {"GET", "/v1/jobs/{job}", describe_job, "Describe a job", 200, "Job"},
    {"DELETE", "/v1/jobs/{job}", remove_job, "Delete every sandbox of a job"},
    {"POST", "/v1/jobs/{job}/pause", pause_job, "Pause every sandbox of a job", 200, "JobChange",
     nullptr, form_of<PauseQuery>},
    {"POST", "/v1/jobs/{job}/resume", resume_job, "Resume every sandbox of a job", 200,
     "JobChange"},
    {"PUT", "/v1/jobs/{job}/lease", set_lease, "Take or renew a job's lease", 200, "Job",
     form_of<LeaseBody>},
    {"DELETE", "/v1/jobs/{job}/lease", drop_lease, "Give up a job's lease", 204, "", nullptr,
     form_of<ReleaseQuery>},
    {"PUT", "/v1/jobs/{job}/model", set_model, "Say where a job's model is", 200, "Job",
     form_of<ModelBody>},
    {"DELETE", "/v1/jobs/{job}/model", drop_model, "Say that a job's model is away"},
};

}  // namespace

Result<> check_job_name(std::string_view job) {
  if (static_cast<double>(job.size()) > kName.most || !is_utf8(job) ||
      job.find('\0') != std::string::npos) {
    return fail(Code::invalid_request, "a job's name is text of at most ", kName.most,
                " bytes, not ", quote(job));
  }
  return {};
}

Result<std::string> job_of(const Call& call) {
  DSEC_CHECK(check_job_name(call.parameters[0]));
  return call.job(call.parameters[0]);
}

std::span<const Route> job_routes() { return kJobRoutes; }

}  // namespace dsec::api::v1
