#include "cli/eval/predictions.h"

#include "cli/task/patch_stage.h"
#include "cli/task/records.h"
#include "cli/task/task_file.h"

namespace dsec::cli {
namespace {

Result<std::string> id_of_prediction(const FileRecord& record) {
  const std::string id =
      id_at(record.fields, record.fields.contains("instance_id") ? "instance_id" : "id");
  if (record.key && !id.empty() && id != *record.key) {
    return fail(Code::invalid_request, "the prediction under ", quote(*record.key),
                " says that it is for ", quote(id));
  }
  if (!record.key && id.empty()) {
    return fail(Code::invalid_request, "a prediction needs its task's \"id\" or \"instance_id\"");
  }
  return record.key.value_or(id);
}

Result<Prediction> parse_prediction(FileRecord& record) {
  json::object& fields = record.fields;
  // A file that has both is a copy of the instances, whose "patch" is the reference solution.
  const char* name = fields.contains("model_patch") ? "model_patch" : "patch";
  const json::value* patch = fields.if_contains(name);
  const json::value* command = fields.if_contains("command");
  if (patch == nullptr && command == nullptr) {
    return fail(
        Code::invalid_request,
        "a prediction needs a \"patch\", \"model_patch\" or \"command\", which may be null");
  }
  const bool has_patch = patch != nullptr && !patch->is_null();
  if (has_patch && !patch->is_string()) {
    return fail(Code::invalid_request, quote(name), " must be a string or null");
  }
  if (command == nullptr || command->is_null() || *command == "") {
    return Prediction{stage_for_patch(text_at(fields, name)), true, record.line};
  }
  if (!text_at(fields, name).empty()) {
    return fail(Code::invalid_request, "give either ", quote(name), " or \"command\"");
  }
  auto stage = parse_work_stage(*command);
  if (!stage) {
    return fail_within(stage.error(), "\"command\"");
  }
  return Prediction{std::move(*stage), false, record.line};
}

}  // namespace

Result<Predictions> parse_predictions(std::string_view bytes) {
  Predictions predictions;
  const auto take = [&](FileRecord record) -> Result<> {
    DSEC_TRY(id, id_of_prediction(record));
    DSEC_TRY(prediction, parse_prediction(record));
    Prediction& place = predictions.by_task[id];
    // Agents append to their file when a task is run again, and SWE-bench takes the last.
    if (place.line != 0) {
      predictions.warnings.push_back(cat("line ", record.line, " replaces line ", place.line,
                                         " as the prediction for ", quote(id)));
    }
    place = std::move(prediction);
    return {};
  };
  DSEC_CHECK(parse_records(bytes, {"prediction", true}, take));
  if (predictions.by_task.empty()) {
    return fail(Code::invalid_request, "it has no predictions");
  }
  return predictions;
}

}  // namespace dsec::cli
