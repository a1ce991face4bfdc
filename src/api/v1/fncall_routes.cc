// FnCalls, alone and in batches.
#include <boost/json/value.hpp>

#include "api/v1/answers.h"
#include "api/v1/create_body.h"
#include "api/v1/program_body.h"
#include "base/crypto.h"
#include "image/bounds.h"
#include "node/fncall/fncalls.h"

namespace dsec::api::v1 {
namespace {

constexpr uint64_t kLargestInput = 16 * kMiB;
constexpr Range kInput{0, kLargestInput};
constexpr Range kBulk{0, kLargestBody};
constexpr size_t kMostFiles = 1024;
constexpr size_t kMostInputs = 1024;
constexpr int64_t kLargestBatchOutput = 64 * kMiB;

Result<std::string> decoded(std::string_view text, std::string_view field) {
  auto bytes = from_base64(text);
  if (!bytes) {
    return fail(Code::invalid_request, quote(field), " must be base64, padded and on one line");
  }
  return std::move(*bytes);
}

struct CodeBody {
  std::string image;
  std::vector<std::string> layers;
  std::string language;
  Bytes code;
  std::map<std::string, std::string> files;
  std::map<std::string, std::string> base64_files;
  std::map<std::string, std::string> env;
  double timeout_s = 10;
  std::string clock = "fair";
  int64_t memory_limit_mb = 0;
  int64_t max_output_bytes = -1;
  double wait_s = 120;
  Switch gpu;
  std::string gpu_device;
  std::map<std::string, bool> network_rules;
  std::map<std::string, std::string> node_labels;

  Form with(Form more) {
    Form form = {
        {"image", &image, "NAME or NAME@DIGEST.", kImageName, kRequired},
        {"layers", &layers, "Names, stacked on the image in order.", {0, 64 * kKiB}},
        {"language", &language, "python, c, cpp, bash, javascript, or a configured one.", kName,
         kRequired},
        {"code", &code, "The program's text.", kInput, kRequired},
        {"files", &files, "Up to 1,024 texts, by their paths in the call's folder.", kBulk},
        {"files_base64", &base64_files, "The same, for any bytes.", kBulk},
        {"env", &env, "Added to the image's ENV.", kEnvSize},
        {"timeout_s",
         &timeout_s,
         "For each run. Queueing and compiling do not count.",
         {kTimeout.least, 3600}},
        {.name = "clock",
         .target = &clock,
         .help = "With fair, time stalled by the platform does not count.",
         .one_of = "wall fair"},
        {"memory_limit_mb", &memory_limit_mb, "For each run, with its files.", kMemoryRange},
        {"max_output_bytes", &max_output_bytes, "For each stream.", {0, kLargestOutput}},
        {"wait_s", &wait_s, "How long to wait for a turn, or for the image.", {0, 86400}},
        {.name = "gpu",
         .target = &gpu,
         .help = "Run with a GPU, alone on it (as with true) or sharing it.",
         .one_of = "exclusive shared"},
        {"gpu_device", &gpu_device, "A CDI device's name. Default: any.", kName},
        rules_field(network_rules),
        node_labels_field(node_labels),
    };
    std::ranges::move(more, std::back_inserter(form));
    return form;
  }

  Result<FnCallRequest> take_request(const FnCallPolicy& policy, std::vector<std::string> inputs) {
    if (files.size() + base64_files.size() > kMostFiles) {
      return fail(Code::too_large, "\"files\" may have ", kMostFiles, " entries");
    }
    if (layers.size() >= image::kMaxLayers) {
      return fail(Code::too_large, "\"layers\" may have ", image::kMaxLayers - 1, " entries");
    }
    if (gpu.word.empty() && !gpu_device.empty()) {
      return fail(Code::invalid_request, R"("gpu_device" needs "gpu")");
    }
    const int64_t share = kLargestBatchOutput / std::ssize(inputs);
    if (max_output_bytes > share) {
      return fail(Code::invalid_request, "\"max_output_bytes\" may be ", share, " with ",
                  inputs.size(), " inputs; lower it, or send fewer");
    }
    FnCallRequest request{
        .images = std::move(layers),
        .language = language,
        .code = std::move(*code.value),
        .env = as_entries(env),
        .inputs = std::move(inputs),
        .timeout_ms = in_millis(timeout_s),
        .fair = clock == "fair",
        .memory_bytes = (memory_limit_mb > 0 ? memory_limit_mb : policy.memory_limit_mb) * kMiB,
        .max_output_bytes =
            max_output_bytes < 0 ? std::min<uint64_t>(kMiB, share) : max_output_bytes,
        .wait = from_seconds(wait_s),
        .gpu_device = gpu_device};
    DSEC_TRY(rules, v1::translate(network_rules));
    request.network.rules = std::move(rules);
    request.images.insert(request.images.begin(), image);
    if (!gpu.word.empty()) {
      request.gpu = gpu.word == "shared" ? GpuUse::shared : GpuUse::exclusive;
    }
    for (auto& [path, content] : std::exchange(files, {})) {
      request.files.push_back({path, std::move(content)});
    }
    for (const auto& [path, text] : std::exchange(base64_files, {})) {
      DSEC_TRY(content, decoded(text, "files_base64"));
      request.files.push_back({path, std::move(content)});
    }
    return request;
  }
};

struct CallBody : CodeBody {
  Bytes input;
  Bytes base64_input;

  Form form() {
    return with({{"stdin", &input, "Standard input.", kInput},
                 {"stdin_base64", &base64_input, "Standard input, as any bytes.", kBulk}});
  }

  Result<FnCallRequest> translate(const FnCallPolicy& policy) {
    if (input.value && base64_input.value) {
      return fail(Code::invalid_request, R"(give either "stdin" or "stdin_base64")");
    }
    DSEC_TRY(bytes, base64_input.value ? decoded(*base64_input.value, "stdin_base64")
                                       : std::move(input.value).value_or(""));
    std::vector<std::string> inputs(1);
    inputs[0] = std::move(bytes);
    return take_request(policy, std::move(inputs));
  }
};

struct BatchBody : CodeBody {
  std::vector<std::string> inputs;
  std::vector<std::string> base64_inputs;

  Form form() {
    return with({{"inputs", &inputs, "Standard input for each run; up to 1,024.", kBulk},
                 {"inputs_base64", &base64_inputs, "The same, as any bytes.", kBulk}});
  }

  Result<FnCallRequest> translate(const FnCallPolicy& policy) {
    if (inputs.empty() == base64_inputs.empty()) {
      return fail(Code::invalid_request, R"(give either "inputs" or "inputs_base64", not empty)");
    }
    if (inputs.size() + base64_inputs.size() > kMostInputs) {
      return fail(Code::too_large, "\"inputs\" may have ", kMostInputs, " entries");
    }
    for (const std::string& text : base64_inputs) {
      DSEC_TRY(bytes, decoded(text, "inputs_base64"));
      inputs.push_back(std::move(bytes));
    }
    DSEC_TRY(request, take_request(policy, std::move(inputs)));
    request.is_batch = true;
    return std::move(request);
  }
};

// The body is gone before the call queues.
template <class Body>
Task<Result<FnCallRequest>> read_request(Call& call) {
  Body body;
  const Form form = body.form();
  DSEC_CO_CHECK(co_await call.read_body(form));
  DSEC_CO_CHECK(check_node_labels(call, as_entries(body.node_labels)));
  co_return body.translate(call.node.fncalls().policy());
}

template <class Body>
Task<Result<FnCallResults>> perform(Call& call) {
  DSEC_CO_TRY(request, co_await read_request<Body>(call));
  const Defaults& defaults = call.node.options().defaults;
  request.network.kilobits_per_second = in_thousandths(defaults.network_mbps);
  request.network.connections_per_second =
      static_cast<uint32_t>(defaults.network_connections_per_s);
  const Abandoned abandoned = [&] { return call.exchange.client_gone(); };
  request.project = call.caller.project;
  DSEC_CO_TRY(results, co_await call.node.fncalls().run(std::move(request), abandoned));
  Use use{.fncalls = 1, .cpu_us = results.compilation ? results.compilation->finished.cpu_us : 0};
  for (const CallResult& run : results.runs) {
    use.cpu_us += run.finished.cpu_us;
  }
  call.node.accounts().add(call.job(""), use);
  co_return std::move(results);
}

template <class Body>
Result<cluster::Order> order_in(std::string_view text) {
  Body body;
  DSEC_CHECK(fill_from_json(body.form(), text));
  cluster::Demand demand{.kind = cluster::Demand::Kind::fncall,
                         .needs_gpu = !body.gpu.word.empty(),
                         .labels = as_entries(body.node_labels),
                         .images = {hash64(body.image)}};
  return cluster::Order{.demand = std::move(demand), .wait_ms = in_millis(body.wait_s)};
}

json::object render(CallResult result, std::string_view stage) {
  json::object object = to_json(Stepped<protocol::Finished>{std::move(result.finished)});
  object["stage"] = stage;
  object["peak_memory_bytes"] = result.peak_memory_bytes;
  object["queue_ms"] = (result.queued + 500us) / 1ms;
  if (!result.gpu_device.empty()) {
    object["gpu_device"] = text(result.gpu_device);
  }
  return object;
}

Task<Result<>> run_one(Call& call) {
  DSEC_CO_TRY(results, co_await perform<CallBody>(call));
  if (results.runs.empty()) {
    co_return co_await call.answer(200, render(std::move(*results.compilation), "compile"));
  }
  CallResult& run = results.runs.front();
  run.queued += results.compilation ? results.compilation->queued : Duration();
  json::object answer = render(std::move(run), "run");
  if (results.compilation) {
    answer["compile"] = render(std::move(*results.compilation), "compile");
  }
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> run_batch(Call& call) {
  DSEC_CO_TRY(results, co_await perform<BatchBody>(call));
  json::object answer;
  answer["stage"] = results.runs.empty() ? "compile" : "run";
  if (results.compilation) {
    answer["compile"] = render(std::move(*results.compilation), "compile");
  }
  json::array& runs = answer["results"].emplace_array();
  for (CallResult& run : results.runs) {
    runs.push_back(render(std::move(run), "run"));
  }
  co_return co_await call.answer(200, std::move(answer));
}

constexpr Route kFnCallRoutes[] = {
    {"POST", "/v1/fncalls", run_one, "Run a program once, in a worker that keeps nothing", 200,
     "FnCallResult", form_of<CallBody>},
    {"POST", "/v1/fncalls/batch", run_batch, "Compile a program once, and run it on many inputs",
     200, "FnCallBatch", form_of<BatchBody>},
};

}  // namespace

Result<cluster::Order> order_of_fncall(const Call&, std::string_view body) {
  return order_in<CallBody>(body);
}
Result<cluster::Order> order_of_batch(const Call&, std::string_view body) {
  return order_in<BatchBody>(body);
}

std::span<const Route> fncall_routes() { return kFnCallRoutes; }

}  // namespace dsec::api::v1
