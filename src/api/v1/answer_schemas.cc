#include "api/v1/answer_schemas.h"

#include <boost/json/value.hpp>

#include "api/v1/answers.h"

namespace dsec::api::v1 {
namespace {

json::object object_with(json::object properties, json::array required) {
  return {
      {"type", "object"}, {"properties", std::move(properties)}, {"required", std::move(required)}};
}

json::object holder_of(std::string_view name, json::object schema) {
  json::object properties;
  properties[name] = std::move(schema);
  json::array required;
  required.emplace_back(name);
  return object_with(std::move(properties), std::move(required));
}

json::object list_schema(std::string_view name, std::string_view element) {
  json::object schema{{"type", "array"}};
  schema["items"].emplace_object()["$ref"] = cat("#/components/schemas/", element);
  return holder_of(name, std::move(schema));
}

json::object with_property(json::object schema, std::string_view name, json::value type) {
  schema["properties"].as_object()[name].emplace_object()["type"] = std::move(type);
  return schema;
}

json::object with_properties(json::object schema, const json::object& types) {
  for (const auto& [name, type] : types) {
    schema = with_property(std::move(schema), name, type);
  }
  return schema;
}

}  // namespace

json::object answer_schemas() {
  const json::object members = member_schemas();
  const auto plain = [&](std::string_view name) { return members.at(name).as_object(); };
  const json::object carried{{"carried", "string"}, {"replayed", "boolean"}};
  return {
      {"Error", holder_of("error", plain("Error"))},
      {"Sandbox", plain("Sandbox")},
      {"Sandboxes", with_properties(list_schema("sandboxes", "Sandbox"),
                                    {{"next_cursor", json::array{"string", "null"}},
                                     {"unreachable_nodes", "array"}})},
      {"Result", plain("Result")},
      {"Verified", with_properties(plain("Result"), {{"dropped", "array"},
                                                     {"dropped_truncated", "boolean"},
                                                     {"collected", "object"},
                                                     {"collected_base64", "object"},
                                                     {"uncollected", "object"},
                                                     {"base_digest", "string"}})},
      {"FnCallResult", with_properties(plain("Result"), {{"stage", "string"},
                                                         {"peak_memory_bytes", "integer"},
                                                         {"queue_ms", "integer"},
                                                         {"gpu_device", "string"},
                                                         {"compile", "object"}})},
      {"FnCallBatch", with_properties(list_schema("results", "FnCallResult"),
                                      {{"stage", "string"}, {"compile", "object"}})},
      {"Process", with_property(plain("Process"), "replayed", "boolean")},
      {"Processes", list_schema("processes", "Process")},
      {"Image", plain("Image")},
      {"ImageDetails", with_properties(plain("Image"), {{"env", "array"},
                                                        {"workdir", "string"},
                                                        {"user", "string"},
                                                        {"earlier_digests", "array"},
                                                        {"layers", "array"}})},
      {"Store", with_properties(object_with({}, {}), {{"location", "string"},
                                                      {"shared", "boolean"},
                                                      {"node", "string"},
                                                      {"mounted_layers", "integer"},
                                                      {"cache", json::array{"object", "null"}}})},
      {"Snapshot", plain("Snapshot")},
      {"Forks", with_properties(list_schema("sandboxes", "Sandbox"), carried)},
      {"RolledBack", with_properties(plain("Sandbox"), carried)},
      {"ChangedSandbox", with_property(plain("Sandbox"), "replayed", "boolean")},
      {"Recording",
       with_properties(object_with({}, {}),
                       {{"name", "string"}, {"responses", "integer"}, {"size_bytes", "integer"}})},
      {"Recordings", list_schema("recordings", "Recording")},
      {"Checkpoint", with_properties(plain("Checkpoint"), carried)},
      {"Checkpoints", list_schema("checkpoints", "Checkpoint")},
      {"Console",
       with_properties(object_with({}, {}),
                       {{"output", "string"}, {"offset", "integer"}, {"next_offset", "integer"}})},
      {"Epoch", with_property(object_with({}, {}), "epoch", "integer")},
      {"Memo", with_properties(object_with({}, {}), {{"value", json::array{"string", "null"}},
                                                     {"index", json::array{"integer", "null"}},
                                                     {"replayed", "boolean"}})},
      {"Job", with_property(plain("Job"), "unreachable_nodes", "array")},
      {"JobChange",
       with_properties(object_with({}, {}), {{"job", "string"},
                                             {"sandboxes", "integer"},
                                             {"changed", "integer"},
                                             {"reclaimed_bytes", json::array{"integer", "null"}}})},
      {"Rollout", plain("Rollout")},
      {"Rollouts", with_properties(list_schema("rollouts", "Rollout"), {{"next_cursor", "string"},
                                                                        {"pending", "integer"},
                                                                        {"lost_nodes", "array"}})},
      {"Images", with_property(list_schema("images", "Image"), "damaged_records", "array")},
  };
}

}  // namespace dsec::api::v1
