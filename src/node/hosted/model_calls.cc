#include "node/hosted/model_calls.h"

#include <algorithm>

#include "base/crypto.h"

namespace dsec {
namespace {

constexpr Duration kLongestBackOff = 4s;
// Taking a pair's memory is worth it only for a wait that is longer than this.
constexpr Duration kLongWait = 2s;
constexpr int kMostFailures = 3;
constexpr size_t kMostLateAnswers = 64;

// The model server is starting, stopping or overloaded, or a proxy cannot find it.
bool means_away(unsigned status) {
  return status == 408 || status == 429 || status == 502 || status == 503 || status == 504;
}

}  // namespace

Task<Result<Stepped<ModelReply>>> ModelCalls::call(RolloutPtr rollout, const ModelRequest& request,
                                                   const Step& step, bool is_retry,
                                                   const Extend& extend,
                                                   const Abandoned& abandoned) {
  StepRequest step_request{.step = step,
                           .kind = trajectory::Kind::model,
                           .request = wire::encode_fields(request),
                           .wakes = false};
  std::vector<LateAnswer>& late = rollout->late_answers;
  std::erase_if(late, [](const LateAnswer& answer) { return Clock::now() > answer.kept_until; });
  if (is_retry && step.name.empty()) {
    const auto found =
        std::ranges::find(late, sha256_hex(step_request.request), &LateAnswer::request_hash);
    if (found != late.end()) {
      const StepResult first{.bytes = std::move(found->reply), .replayed = true};
      late.erase(found);
      co_return unpack<ModelReply>(first);
    }
  }
  const Duration still_before = rollout->worker->stood_still();
  const Abandoned pointless = [&] {
    return !rollout->worker->live() || !rollout->sandbox->live() ||
           (step.name.empty() && abandoned());
  };
  const Steps::Action action = [&](Steps::Attempt) {
    return persist(rollout, request, extend, pointless);
  };
  DSEC_CO_TRY(result, co_await steps_.perform(rollout->sandbox, step_request, action));
  DSEC_CO_TRY(reply, unpack<ModelReply>(result));
  if (step.name.empty() && reply.value.status == 200 && late.size() < kMostLateAnswers &&
      rollout->worker->stood_still() > still_before) {
    late.push_back({sha256_hex(step_request.request), std::move(result.bytes), after(60s)});
  }
  co_return std::move(reply);
}

Task<Result<Answer>> ModelCalls::persist(RolloutPtr rollout, const ModelRequest& request,
                                         const Extend& extend, const Abandoned& pointless) {
  const Deadline began = Clock::now();
  int failures = 0;
  for (Duration back_off = 100ms; !pointless();
       back_off = std::min(2 * back_off, kLongestBackOff)) {
    DSEC_CO_TRY(reply, co_await attempt(rollout->record.job, request, extend, pointless));
    if (reply && (reply->status < 500 || ++failures == kMostFailures)) {
      co_return Answer{wire::encode_fields(*reply)};
    }
    if (!pointless()) {
      const std::string before = wire::encode_fields(jobs_.settings(rollout->record.job).model);
      co_await pause_pair(rollout, Clock::now() > began + kLongWait);
      if (before == wire::encode_fields(jobs_.settings(rollout->record.job).model)) {
        co_await jobs_.wait_for_model(back_off);
      }
    }
  }
  co_return rollout->sandbox->live()
      ? fail(Code::request_timeout, "the program left before the model answered")
      : Failure(rollout->sandbox->gone());
}

// Nothing, if the model is away.
Task<Result<std::optional<ModelReply>>> ModelCalls::attempt(const std::string& job,
                                                            const ModelRequest& request,
                                                            const Extend& extend,
                                                            const Abandoned& pointless) {
  const ModelEndpoint model = jobs_.settings(job).model;
  if (model.url.empty()) {
    co_return std::nullopt;
  }
  const auto post = std::make_shared<Post>();
  post->url = model.url + request.path;
  post->headers.emplace_back("Content-Type: application/json");
  if (!model.api_key.empty()) {
    post->headers.push_back("Authorization: Bearer " + model.api_key);
  }
  post->body = model.extra_body.empty() ? request.body : extend(request.body, model.extra_body);
  DSEC_CO_CHECK(client_.start(post));
  while (!post->ended.is_set()) {
    // A server that has been replaced may hang for good.
    if (pointless() || jobs_.settings(job).model.url != model.url) {
      client_.cancel(post);
      co_return std::nullopt;
    }
    co_await post->ended.wait(after(500ms));
  }
  if (!post->status && post->status.error().os_error == EFBIG) {
    co_return fail(Code::too_large, "the model's answer is longer than 64 MiB; ask for less");
  }
  if (!post->status || means_away(*post->status)) {
    co_return std::nullopt;
  }
  // Only errors echo a key. In a sample, a placeholder such as "anything" is the model's own word.
  if (*post->status >= 300) {
    trajectory::mask(post->answer, model.api_key);
  }
  co_return ModelReply{*post->status, model.policy_version,
                       post->content_type.starts_with("text/event-stream"),
                       std::move(post->answer)};
}

// The agent's first, since its pause waits for a transfer that only a running worker can end.
Task<> ModelCalls::pause_pair(RolloutPtr rollout, bool for_long) {
  if (const auto paused = co_await pauses_.pause(rollout->sandbox, Cause::model); !paused) {
    co_return;
  }
  co_await pauses_.pause(rollout->worker, Cause::model);
  if (for_long) {
    pauses_.reclaim(rollout->sandbox);
    pauses_.reclaim(rollout->worker);
  }
}

Task<> ModelCalls::resume_pair(RolloutPtr rollout) {
  co_await let_others_run();
  co_await pauses_.resume(rollout->sandbox, Cause::model, true);
  co_await pauses_.resume(rollout->worker, Cause::model, true);
}

}  // namespace dsec
