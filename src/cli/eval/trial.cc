#include "cli/eval/trial.h"

#include <algorithm>
#include <map>

#include "base/crypto.h"

namespace dsec::cli {
namespace {

void hash_in_order(Sha256& hash, const json::value& value) {
  if (const json::object* object = value.if_object()) {
    std::map<std::string_view, const json::value*> fields;
    for (const auto& field : *object) {
      if (!field.value().is_null()) {
        fields[field.key()] = &field.value();
      }
    }
    hash.update(cat('{', fields.size(), ':'));
    for (const auto& [name, inner] : fields) {
      hash.update(cat(name.size(), ':', name));
      hash_in_order(hash, *inner);
    }
  } else if (const json::array* array = value.if_array()) {
    hash.update(cat('[', array->size(), ':'));
    for (const json::value& item : *array) {
      hash_in_order(hash, item);
    }
  } else {
    hash.update(to_text(value.is_number() ? json::value(value.to_number<double>()) : value) + ',');
  }
}

json::object stage_as_json(const TaskStage& stage) {
  return {{"files", stage.files}, {"command", stage.command}};
}

}  // namespace

std::string_view name_of_status(TrialStatus status) {
  constexpr std::string_view kNames[] = {"passed", "failed", "broken", "platform_fault"};
  return kNames[static_cast<size_t>(status)];
}

std::optional<TrialVerdict> foregone_verdict(const Trial& trial) {
  if (!trial.task.refusal.empty()) {
    return TrialVerdict{TrialStatus::broken, "ungradable", trial.task.refusal};
  }
  if (!trial.work.empty()) {
    return std::nullopt;
  }
  if (trial.kind == Trial::Kind::solution) {
    return TrialVerdict{TrialStatus::broken, "no_solution", "it has no reference solution"};
  }
  if (trial.kind == Trial::Kind::none) {
    return TrialVerdict{TrialStatus::failed, "no_prediction", "the file has no prediction for it"};
  }
  return TrialVerdict{TrialStatus::failed, "empty_prediction", "its prediction is empty"};
}

std::string fingerprint_of(const Trial& trial) {
  const TaskSpec& task = trial.task;
  json::object parts{{"sandbox", task.sandbox},
                     {"setup", stage_as_json(task.setup)},
                     {"solution", stage_as_json(task.solution)},
                     {"verifier", task.verifier},
                     {"work", stage_as_json(trial.work)}};
  set_if_given(parts, "setup_rules", task.setup_network_rules);
  // A new token for a service is no reason to run everything again.
  json::object more = trial.sandbox;
  more.erase("secrets");
  parts["more"] = std::move(more);
  if (const auto& tests = task.tests) {
    parts["style"] = static_cast<int>(tests->style);
    parts["fail_to_pass"] = json::array(tests->fail_to_pass.begin(), tests->fail_to_pass.end());
    parts["pass_to_pass"] = json::array(tests->pass_to_pass.begin(), tests->pass_to_pass.end());
  }
  Sha256 hash;
  hash_in_order(hash, parts);
  return hash.finish();
}

std::vector<std::string> images_of_trial(const Trial& trial) {
  std::vector<std::string> names{text_at(trial.task.sandbox, "image")};
  for (const json::object* fields : {&trial.task.sandbox, &trial.task.verifier, &trial.sandbox}) {
    std::ranges::move(texts_at(*fields, "layers"), std::back_inserter(names));
  }
  return names;
}

json::object result_of_verdict(const Trial& trial, const TrialVerdict& verdict) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? json::value() : json::value(to_utf8(text));
  };
  return {{"id", trial.task.id},
          {"status", name_of_status(verdict.status)},
          {"reason", or_null(verdict.reason)},
          {"detail", or_null(verdict.detail)}};
}

}  // namespace dsec::cli
