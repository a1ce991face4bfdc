#include "api/v1/entries.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "api/json_text.h"
#include "api/v1/answers.h"
#include "api/v1/device_names.h"
#include "api/v1/network_body.h"
#include "api/v1/verify_body.h"
#include "base/crypto.h"
#include "trajectory/decoded.h"

namespace dsec::api::v1 {
namespace {

using trajectory::decoded;
using trajectory::Kind;
using trajectory::kLastKind;

// An object without the fields that are false, empty or null.
std::string sparse(const json::object& all) {
  json::object kept;
  for (const auto& [name, value] : all) {
    const bool is_blank = value.is_null() || value == false || value == "" ||
                          value == json::array() || value == json::object();
    if (!is_blank) {
      kept[name] = value;
    }
  }
  return json::serialize(kept);
}

json::value unless(bool is_default, json::value value) {
  return is_default ? json::value() : std::move(value);
}

std::string create_body(const Creation& creation) {
  const Description& description = creation.description;
  const Shape& shape = description.shape;
  const network::Wishes& wishes = description.network;
  const std::vector<std::string>& names = description.pinned;
  std::string body =
      sparse({{"image", text(names.at(0))},
              {"layers", list_of({names.begin() + 1, names.end()})},
              {"backend", text(description.backend)},
              {"memory_limit_mb", shape.memory_limit_mb},
              {"memory_request_mb", unless(shape.memory_request_mb == 0, shape.memory_request_mb)},
              {"cpu_cores_limit", thousandths(shape.cpu_millis)},
              {"disk_limit_mb", shape.disk_limit_mb},
              {"pids_limit", shape.pids_limit},
              {"ttl_running_stop", thousandths(description.idle_ttl_ms)},
              {"ttl_paused_stop", thousandths(description.paused_ttl_ms)},
              {"env", pairs_of(shape.env)},
              {"workdir", text(shape.workdir)},
              {"init_user", text(shape.user)},
              {"qos", description.qos == Qos::batch ? "batch" : "latency"},
              {"job", text(auth::split_job(creation.job).name)},
              {"canaries", list_of(shape.audit_rules.canaries)},
              {"protected", list_of(shape.audit_rules.protect)},
              {"editable", list_of(shape.audit_rules.editable)},
              {"network_rules", to_json(wishes.rules)},
              {"private_network", text(wishes.private_network)},
              {"network_name", text(wishes.private_name)},
              {"secrets", secrets_of(wishes)},
              {"recording", recording_of(wishes)},
              {"network_mbps",
               unless(wishes.kilobits_per_second == 0, thousandths(wishes.kilobits_per_second))},
              {"network_connections_per_s",
               unless(wishes.connections_per_second == Defaults().network_connections_per_s,
                      wishes.connections_per_second)},
              {"dax", shape.dax},
              {"firmware", unless(shape.firmware == Firmware::automatic,
                                  text(word_for(kFirmwares, shape.firmware)))},
              {"labels", pairs_of(description.labels)}});
  return body.insert(body.size() - 1, shape.no_agent ? R"(,"agent":false)" : "");
}

std::string program_body(const protocol::Program& program, json::object fields) {
  fields["login"] = program.login;
  fields["merge_stderr"] = program.merge_stderr;
  fields["env"] = pairs_of(program.env);
  fields["cwd"] = text(program.cwd);
  fields["user"] = text(program.user);
  // An empty command is one, too.
  const std::string first = program.argv.empty()
                                ? R"("command":)" + json::serialize(text(program.command))
                                : R"("argv":)" + json::serialize(list_of(program.argv));
  const std::string rest = sparse(fields).substr(1);
  return cat('{', first, rest == "}" ? "" : ",", rest);
}

std::string command_body(const protocol::Run& run, bool is_usually_fair = false) {
  const bool is_text = is_utf8(run.input);
  return program_body(
      run.program,
      {{is_text ? "stdin" : "stdin_base64", text(is_text ? run.input : to_base64(run.input))},
       {"shell", text(run.shell)},
       {"timeout_s", unless(run.timeout_ms == 600'000, thousandths(run.timeout_ms))},
       {"clock", unless(run.fair == is_usually_fair, run.fair ? "fair" : "wall")},
       {"max_output_bytes", unless(run.max_output_bytes == kMiB, run.max_output_bytes)}});
}

std::string verify_body(const VerifyRequest& request) {
  std::string body = command_body(request.run, true);
  body.pop_back();
  const std::string rest = sparse(fields_of(request)).substr(1);
  return cat(body, R"(,"keep":)", json::serialize(list_of(request.keep)), rest == "}" ? "" : ",",
             rest);
}

std::string start_body(const protocol::Start& start) {
  const json::object screen{{"rows", start.rows}, {"cols", start.columns}};
  return program_body(start.program,
                      {{"timeout_s", unless(start.timeout_ms == 0, thousandths(start.timeout_ms))},
                       {"keep_output", start.keep_output},
                       {"close_stdin", start.no_input},
                       {"terminal", unless(start.rows == 0, screen)}});
}

std::string transfer_query(const protocol::Transfer& transfer) {
  char octal[8] = {};
  std::to_chars(octal, octal + sizeof octal - 1, transfer.mode, 8);
  return sparse({{"path", text(transfer.path)},
                 {"user", text(transfer.user)},
                 {"mode", unless(!transfer.has_mode, octal)}});
}

std::string request_text(Kind kind, std::string_view bytes) {
  switch (kind) {
    case Kind::create:
      return create_body(decoded<Creation>(bytes));
    case Kind::command:
      return command_body(decoded<protocol::Run>(bytes));
    case Kind::verify:
      return verify_body(decoded<VerifyRequest>(bytes));
    case Kind::start:
      return start_body(decoded<protocol::Start>(bytes));
    case Kind::input: {
      const auto input = decoded<protocol::Input>(bytes);
      return json::serialize(json::object{{"process", input.process},
                                          {"data_base64", to_base64(input.bytes)},
                                          {"close", input.close}});
    }
    case Kind::signal: {
      const auto signal = decoded<protocol::Signal>(bytes);
      return sparse({{"process", signal.process}, {"signal", signal.number}});
    }
    case Kind::resize: {
      const auto size = decoded<protocol::Resize>(bytes);
      return sparse({{"process", size.process}, {"rows", size.rows}, {"cols", size.columns}});
    }
    case Kind::kill:
      return cat(R"({"process":)", decoded<protocol::Kill>(bytes).process, '}');
    case Kind::exit:
      return cat(R"({"process":)", decoded<protocol::Watch>(bytes).process, '}');
    case Kind::transfer:
      return transfer_query(decoded<protocol::Transfer>(bytes));
    case Kind::memo: {
      const auto memo = decoded<trajectory::Memo>(bytes);
      return cat(R"({"name":)", json::serialize(text(memo.name)),
                 memo.input.empty() ? "" : R"(,"input":)" + embedded(memo.input), '}');
    }
    case Kind::model: {
      const auto call = decoded<ModelRequest>(bytes);
      return cat(R"({"path":"/v1)", call.path, R"(","body":)", embedded(call.body), '}');
    }
    case Kind::snapshot: {
      const auto snapshot = decoded<SnapshotRequest>(bytes);
      return sparse({{"name", text(snapshot.name)},
                     {"replace", snapshot.replace},
                     {"exclude", list_of(snapshot.exclude)},
                     {"keep_traces", snapshot.keep_traces}});
    }
    case Kind::fork: {
      const auto fork = decoded<ForkRequest>(bytes);
      return sparse({{"count", fork.count}, {"checkpoint", text(fork.checkpoint)}});
    }
    case Kind::console:
      return R"({"input":)" + json::serialize(text(bytes)) + '}';
    case Kind::screenshot:
      return "{}";
    case Kind::keyboard: {
      const auto typing = decoded<Typing>(bytes);
      return sparse({{"text", text(typing.text)}, {"keys", list_of(typing.keys)}});
    }
    case Kind::mouse: {
      const auto pointing = decoded<Pointing>(bytes);
      return sparse({{"x", pointing.x},
                     {"y", pointing.y},
                     {"button", text(word_for(kButtons, pointing.button))},
                     {"action", text(word_for(kGestures, pointing.gesture))}});
    }
    case Kind::audit: {
      const auto rules = decoded<audit::Rules>(bytes);
      return sparse({{"canaries", list_of(rules.canaries)},
                     {"protected", list_of(rules.protect)},
                     {"editable", list_of(rules.editable)}});
    }
    case Kind::network:
      return R"({"network_rules":)" + json::serialize(to_json(decoded<network::RuleTexts>(bytes))) +
             '}';
    case Kind::checkpoint:
      return R"({"name":)" + json::serialize(text(bytes)) + '}';
    case Kind::rollback:
      return R"({"checkpoint":)" + json::serialize(text(bytes)) + '}';
    default:
      return R"({"reason":)" + json::serialize(text(bytes)) + '}';
  }
}

// Server-sent events, as a list of their data.
std::string chunks_of(std::string_view stream) {
  constexpr std::string_view kData = "data:";
  std::string list;
  for (const std::string_view line : split(stream, '\n')) {
    const std::string_view data = line.starts_with(kData) ? trim(line.substr(kData.size())) : "";
    if (!data.empty() && data != "[DONE]") {
      list += cat(list.empty() ? "" : ",", embedded(data));
    }
  }
  return cat('[', list, ']');
}

std::string model_result(const ModelReply& reply) {
  return cat(R"({"status":)", reply.status, R"(,"policy_version":)",
             json::serialize(unless(reply.policy_version.empty(), text(reply.policy_version))),
             R"(,"response":)", reply.is_stream ? chunks_of(reply.body) : embedded(reply.body),
             '}');
}

json::object result_of(const trajectory::Entry& entry, std::string_view bytes) {
  json::object result;
  switch (entry.intent.kind) {
    case Kind::create: {
      const Description made = decoded<Creation>(entry.intent.request).description;
      return {{"image_digest", text(made.image_digest)},
              {"layer_digests", list_of(made.layer_digests)},
              {"forked_from", unless(made.forked_from.empty(), text(made.forked_from))},
              {"moved_from", unless(made.recovery.moves == 0, text(made.recovery.from_id))}};
    }
    case Kind::command:
      return to_json(Stepped<protocol::Finished>{decoded<protocol::Finished>(bytes), entry.index});
    case Kind::verify:
      return to_json(Stepped<Verified>{decoded<Verified>(bytes), entry.index});
    case Kind::start:
      return to_json(decoded<protocol::ProcessState>(bytes));
    case Kind::exit:
      return to_json(decoded<ProcessEnd>(bytes));
    case Kind::transfer: {
      const auto content = decoded<trajectory::Content>(bytes);
      result = {{"size_bytes", content.size}, {"sha256", content.sha256}, {"kept", content.kept}};
      if (content.kept && !content.is_in_file()) {
        result["content_base64"] = to_base64(content.bytes);
      }
      break;
    }
    case Kind::snapshot:
      result = to_json(Stepped<Snapshot>{decoded<Snapshot>(bytes)});
      result.erase("replayed");
      break;
    case Kind::checkpoint:
      result["size_bytes"] = decoded<Checkpointed>(bytes).size_bytes;
      break;
    case Kind::screenshot:
      result = {{"size_bytes", bytes.size()}, {"content_base64", to_base64(bytes)}};
      break;
    case Kind::fork:
      result["sandboxes"] = list_of(decoded<Forked>(bytes).ids);
      break;
    default:
      break;
  }
  return result;
}

std::string result_text(const trajectory::Entry& entry) {
  if (!entry.conclusion) {
    return "null";
  }
  const std::string& bytes = entry.conclusion->bytes;
  if (entry.conclusion->verdict != trajectory::Verdict::succeeded) {
    return json::serialize(to_json(trajectory::error_of(*entry.conclusion)));
  }
  if (entry.intent.kind == Kind::memo) {
    return cat(R"({"value":)", embedded(bytes), '}');
  }
  return entry.intent.kind == Kind::model ? model_result(decoded<ModelReply>(bytes))
                                          : json::serialize(result_of(entry, bytes));
}

std::string name_of(Kind kind, std::string_view request) {
  constexpr std::string_view kNames[] = {
      "create", "command", "start",  "input",    "signal",     "resize",     "kill",
      "",       "memo",    "model",  "snapshot", "checkpoint", "rollback",   "fork",
      "pause",  "resume",  "stop",   "exit",     "console",    "screenshot", "keyboard",
      "mouse",  "audit",   "verify", "network"};
  static_assert(std::size(kNames) == static_cast<size_t>(kLastKind) + 1);
  if (kind != Kind::transfer) {
    return std::string(kind <= kLastKind ? kNames[static_cast<size_t>(kind)] : "");
  }
  const auto transfer = decoded<protocol::Transfer>(request);
  return cat(transfer.upload ? "write_" : "read_", transfer.folder ? "folder" : "file");
}

}  // namespace

Result<> append_entry(std::string_view sandbox_id, const trajectory::Entry& entry,
                      std::string& lines) {
  const trajectory::Intent& intent = entry.intent;
  if (intent.kind > kLastKind) {
    return fail(Code::unsupported, "entry ", entry.index,
                " was written by a newer dsec; upgrade dsec");
  }
  const json::object head{{"sandbox", sandbox_id},
                          {"index", entry.index},
                          {"step", unless(intent.step.empty(), text(intent.step))},
                          {"kind", name_of(intent.kind, intent.request)},
                          {"at", timestamp(static_cast<int64_t>(intent.at_ms))}};
  lines += json::serialize(head);
  lines.back() = ',';
  lines += cat(R"("request":)", request_text(intent.kind, intent.request), R"(,"result":)",
               result_text(entry), R"(,"hash":")", to_hex(entry.hash), "\"}\n");
  return {};
}

std::string describe_request(Kind kind, std::string_view request) {
  // This goes into an error, which a hosted program can provoke.
  if (kind == Kind::verify) {
    auto verify = decoded<VerifyRequest>(request);
    for (PathText& file : verify.files) {
      file.text = "sha256:" + sha256_hex(file.text);
    }
    return "verify " + verify_body(verify);
  }
  return cat(name_of(kind, request), ' ', request_text(kind, request));
}

}  // namespace dsec::api::v1
