#include "api/v1/admin_schemas.h"

#include <boost/json/value.hpp>

namespace dsec::api::v1 {
namespace {

// Each field is NAME:TYPE. "?" after it: may be null. A type in capitals is a list of that schema.
json::object schema_with(std::string_view fields) {
  json::object properties;
  for (const std::string_view field : split(fields, ' ')) {
    const std::string_view type = field.substr(field.find(':') + 1);
    json::object& schema = properties[field.substr(0, field.find(':'))].emplace_object();
    if (type.ends_with('?')) {
      schema["type"] = json::array{type.substr(0, type.size() - 1), "null"};
    } else if (type.front() >= 'a') {
      schema["type"] = type;
    } else {
      schema["type"] = "array";
      schema["items"].emplace_object()["$ref"] = cat("#/components/schemas/", type);
    }
  }
  return {{"type", "object"}, {"properties", std::move(properties)}};
}

}  // namespace

json::object admin_schemas() {
  return {
      {"Project",
       schema_with("name:string created_at:string? max_sandboxes:integer max_cpu_cores:number "
                   "max_memory_mb:integer max_creates_per_s:number")},
      {"Projects", schema_with("projects:Project")},
      {"JobUse",
       schema_with(
           "project:string job:string? live_sandboxes:integer creates:integer sandbox_s:number "
           "cpu_limit_core_s:number memory_limit_mb_s:number commands:integer fncalls:integer "
           "cpu_s:number")},
      {"ProjectUse", schema_with("total:object jobs:JobUse unreachable_nodes:array")},
      {"Key",
       schema_with(
           "id:string name:string? project:string role:string created_at:string expires_at:string? "
           "created_by:string? key:string")},
      {"Keys", schema_with("keys:Key")},
      {"Node",
       schema_with(
           "name:string url:string state:string scheduling:string overflow:boolean labels:object "
           "backends:array gpus:integer version:string sandboxes:integer? max_sandboxes:integer? "
           "durable:integer? queued_creates:integer? use:number?")},
      {"Nodes", schema_with("nodes:Node cluster:object")},
  };
}

}  // namespace dsec::api::v1
