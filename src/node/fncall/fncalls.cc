#include "node/fncall/fncalls.h"

#include <algorithm>
#include <ranges>

#include "async/lanes.h"
#include "backend/container/container_backend.h"
#include "base/log.h"
#include "base/scope_exit.h"
#include "image/disk_image.h"
#include "node/images.h"
#include "node/stacks.h"

namespace dsec {
namespace {

using protocol::File;
using protocol::Outcome;

constexpr uint64_t kCompilerOutput = 256 * kKiB;
// Work that has begun is finished, for as long as its client waits.
constexpr Duration kLaterSteps = 24h;

uint64_t size_of(const FnCallRequest& request) {
  uint64_t size = 0;
  for (const File& file : request.files) {
    size += file.path.size() + file.content.size();
  }
  for (const auto* texts : {&request.inputs, &request.env}) {
    for (const std::string& text : *texts) {
      size += text.size() + sizeof(std::string);
    }
  }
  return size;
}

Result<> add_code(FnCallRequest& request, const Language& language) {
  request.files.push_back({language.file, std::move(request.code)});
  std::vector<std::string_view> paths(request.files.size());
  std::ranges::copy(request.files | std::views::transform(&File::path), paths.begin());
  return check_file_names(paths);
}

Failure exhausted(std::string_view resource) {
  return fail(Code::no_capacity, "the node ran out of ", resource, " while the call ran, though ",
              "the call was within its limit; send it again");
}

}  // namespace

FnCalls::FnCalls(FnCallPolicy policy, Containers& containers, Images& images, Stacks& stacks,
                 Admission& admission, Uplinks& uplinks, Meters& meters)
    : policy_(std::move(policy)),
      containers_(containers),
      images_(images),
      stacks_(stacks),
      uplinks_(uplinks),
      meters_(meters),
      inventory_(fncall::find_gpus(policy_.cdi_dirs)),
      pools_(policy_, containers, admission, stacks.watch()),
      cpus_(1, policy_.max_running, "its turn (fncall.max_running)"),
      gpus_(inventory_.gpus.size(), policy_.max_gpu_sharers, "a GPU"),
      compiled_calls_(1, 2 * policy_.max_running, "its turn to compile"),
      batches_(1, 2 * policy_.max_running, "earlier batches"),
      gpu_requests_(1, policy_.max_running + gpus_.capacity({}), "a GPU") {
  for (const std::string& problem : inventory_.problems) {
    log_warning("a CDI spec is left out: ", problem);
  }
}

Result<std::optional<Wish>> FnCalls::wish_for_gpu(const FnCallRequest& request) const {
  if (request.gpu == GpuUse::none) {
    return std::nullopt;
  }
  const auto& gpus = inventory_.gpus;
  if (gpus.empty()) {
    return fail(Code::invalid_request,
                R"("gpu" is set, and this node has none; see "dsec doctor")");
  }
  Wish wish{.exclusive = request.gpu == GpuUse::exclusive};
  if (request.gpu_device.empty()) {
    return wish;
  }
  std::string known;
  for (size_t index = 0; index < gpus.size(); ++index) {
    if (gpus[index].answers_to(request.gpu_device)) {
      wish.device = index;
      return wish;
    }
    known += cat(known.empty() ? "" : ", ", gpus[index].names.front());
  }
  return fail(Code::invalid_request, "\"gpu_device\" must be one of: ", known, "; not ",
              quote(request.gpu_device));
}

Task<Result<FnCallResults>> FnCalls::run(FnCallRequest request, const Abandoned& abandoned) {
  DSEC_CO_TRY(language, find_language(policy_.languages, request.language));
  DSEC_CO_TRY(gpu, wish_for_gpu(request));
  DSEC_CO_CHECK(add_code(request, *language));
  const uint64_t size = size_of(request);
  if (requests_ >= policy_.max_running + policy_.max_queued ||
      request_bytes_ + size > policy_.max_queued_bytes) {
    co_return fail(Code::no_capacity, "the node holds ", requests_, " calls with ",
                   request_bytes_ / kMiB, " MiB (fncall.max_queued, fncall.max_queued_mb); ",
                   "send fewer at once");
  }
  ++requests_;
  request_bytes_ += size;
  const ScopeExit leave([&] {
    --requests_;
    request_bytes_ -= size;
  });

  Order order{request, abandoned, *language, gpu};
  order.ready_since = Clock::now();
  order.deadline = after(request.wait);
  DSEC_CO_CHECK(co_await plan_network(order));
  // Its worker serves one call, so a warm interpreter would be started for nothing.
  order.python = !order.grant && can_run_warm(*language, request.env) ? language->run.front() : "";
  order.call.files = std::move(request.files);
  order.call.env = std::move(request.env);
  DSEC_CO_TRY(images, co_await images_.resolve(request.images, order.deadline, request.project));
  for (const ImagePtr& image : images) {
    if (image::is_disk(*image)) {
      co_return fail(Code::invalid_request, "image ", quote(image->name),
                     " is a disk, which only a full VM can run; use another image");
    }
  }
  DSEC_CO_TRY(stack, co_await stacks_.acquire(images, order.deadline));
  order.stack = std::move(stack);
  auto results = co_await carry_out(order);
  if (!results) {
    // Whatever has run has left nothing, so the call is as safe to send again as if it had not.
    results.error().executed = Executed::no;
  }
  co_return std::move(results);
}

Task<Result<FnCallResults>> FnCalls::carry_out(Order& order) {
  const Language& language = order.language;
  const bool is_batch = order.request.is_batch;
  const auto& first = is_batch && language.compile.empty() ? language.check : language.compile;
  Turns::Turn under_way;
  if (is_batch || !first.empty()) {
    Turns& line = order.gpu ? gpu_requests_ : is_batch ? batches_ : compiled_calls_;
    const Wish any;
    DSEC_CO_TRY(turn, co_await line.take(any, order.deadline, order.abandoned));
    under_way = std::move(turn);
  }

  FnCallResults results;
  if (!first.empty()) {
    DSEC_CO_TRY(compilation, co_await compile(order, first));
    results.compilation = std::move(compilation);
    if (results.compilation->finished.exit_code != 0) {
      co_return std::move(results);
    }
    order.ready_since = Clock::now();
  }
  DSEC_CO_TRY(runs, co_await run_inputs(order));
  results.runs = std::move(runs);
  co_return std::move(results);
}

Task<Result<CallResult>> FnCalls::compile(Order& order, const std::vector<std::string>& command) {
  protocol::Call& call = order.call;
  call.argv = command;
  call.only_check = true;
  call.artefacts = order.language.artefacts;
  call.timeout_ms = static_cast<uint64_t>(policy_.compile_timeout_s * 1000);
  call.max_output_bytes = kCompilerOutput;
  const WorkerKind kind{order.stack, policy_.compile_memory_limit_mb * kMiB, order.python};
  co_return co_await call_once(order, kind, std::nullopt, "");
}

Task<Result<std::vector<CallResult>>> FnCalls::run_inputs(Order& order) {
  FnCallRequest& request = order.request;
  protocol::Call& call = order.call;
  call.argv = order.language.run;
  call.only_check = false;
  call.artefacts.clear();
  call.has_device = order.gpu.has_value();
  call.timeout_ms = request.timeout_ms;
  call.max_output_bytes = request.max_output_bytes;

  const WorkerKind kind{order.stack, request.memory_bytes, order.python};
  std::vector<CallResult> results(request.inputs.size());
  std::optional<Error> failure;
  const std::function<Task<>(size_t)> run_one = [&](size_t index) -> Task<> {
    if (!failure && index > 0 && order.abandoned()) {
      failure = Error{Code::no_capacity, "the client left during its batch"};
    }
    if (failure) {
      co_return;
    }
    auto result = co_await call_once(order, kind, order.gpu, std::move(request.inputs[index]));
    if (result) {
      results[index] = std::move(*result);
    } else if (!failure) {
      failure = std::move(result.error());
    }
  };
  if (results.size() == 1) {
    co_await run_one(0);
  } else {
    // Each lane goes to the back of the queue after each input, so others get their turns.
    const size_t lanes = order.gpu ? gpus_.capacity(*order.gpu) : policy_.max_running;
    co_await in_lanes(results.size(), lanes, run_one);
  }
  if (failure) {
    co_return Failure(std::move(*failure));
  }
  co_return std::move(results);
}

// A call with a GPU takes no turn of the CPUs, or the device would stand idle while it waited.
Task<Result<CallResult>> FnCalls::call_once(Order& order, WorkerKind kind, std::optional<Wish> gpu,
                                            std::string input) {
  Turns& turns = gpu ? gpus_ : cpus_;
  const Wish wish = gpu.value_or(Wish());
  const Deadline deadline = order.deadline;
  DSEC_CO_TRY(turn, co_await turns.take(wish, deadline, order.abandoned));
  order.deadline = after(kLaterSteps);
  kind.gpu = gpu ? &inventory_.gpus[*turn] : nullptr;
  DSEC_CO_TRY(worker, co_await pools_.take(kind, deadline, order.abandoned));

  const Deadline began = Clock::now();
  order.call.input = std::move(input);
  const bool is_connected = order.grant && !order.call.only_check;
  auto calling =
      is_connected ? call_connected(order, *worker) : call_timed(order, order.call, *worker);
  auto called = co_await std::move(calling);
  Result<> vouched;
  if (called) {
    vouched = co_await vouch_for(*worker, called->finished, began);
  } else if (called.error().code == Code::network_unavailable ||
             called.error().code == Code::stalled) {
    vouched = Failure(called.error());
  } else {
    vouched = Failure(co_await pools_.explain(*worker, called.error()));
  }
  if (vouched && !called->spent && !is_connected) {
    pools_.recycle(std::move(worker));
  } else {
    pools_.retire(std::move(worker), gpu ? turn : nullptr);
  }
  DSEC_CO_CHECK(vouched);

  for (File& artefact : called->artefacts) {
    std::erase_if(order.call.files, [&](const File& file) {
      return file.path == artefact.path || file.path.starts_with(artefact.path + "/");
    });
    order.call.files.push_back(std::move(artefact));
  }
  CallResult result{std::move(called->finished), called->peak_memory_bytes,
                    began - order.ready_since, gpu ? kind.gpu->names.front() : ""};
  co_return std::move(result);
}

// A failure that the store or the node caused must not reach the caller as the call's own.
Task<Result<>> FnCalls::vouch_for(CallWorker& worker, const protocol::Finished& finished,
                                  Deadline began) {
  const Stack& stack = *worker.kind.stack;
  if (stack.cache) {
    const Ending ending{finished.outcome == Outcome::timed_out, finished.exit_code,
                        std::chrono::microseconds(finished.wall_us)};
    const Deadline since = std::exchange(worker.vouched_until, Clock::now());
    const std::string reader = worker.instance->reader_name();
    DSEC_CO_CHECK(co_await stacks_.watch().check_call(stack, reader, began, since, ending));
  }
  const bool killed = finished.outcome == Outcome::out_of_memory || finished.oom_kills > 0;
  if (finished.exit_code == 0 && !killed) {
    co_return ok();
  }
  const Exhaustion last = containers_.last_exhaustion();
  if (killed && (last.memory >= began || !worker.instance->has_hit_memory_limit())) {
    co_return exhausted("memory");
  }
  co_return last.processes >= began ? exhausted("processes") : ok();
}

}  // namespace dsec
