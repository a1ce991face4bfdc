#include "api/v1/openapi.h"

#include <algorithm>
#include <boost/json/value.hpp>
#include <cctype>

#include "api/v1/admin_schemas.h"
#include "api/v1/answer_schemas.h"
#include "api/v1/answers.h"
#include "api/v1/audit_routes.h"
#include "api/v1/routes.h"
#include "api/v1/usage_routes.h"

namespace dsec::api::v1 {
namespace {

constexpr std::string_view kUsualMethods = "get head post put patch delete options";

constexpr const char* kDescription =
    "A string's length is counted in bytes of UTF-8, and x-max-total-bytes bounds all strings of a "
    "list or an object together. A null field is an absent one. Some fields have a format, or "
    "exclude each other, and their descriptions say so. Answers may gain fields and values.";

json::object content(std::string_view media_type, json::object schema) {
  json::object types;
  types[media_type].emplace_object()["schema"] = std::move(schema);
  return types;
}

// `answer` is a schema's name, a media type, or empty.
json::object response(std::string_view description, std::string_view answer) {
  json::object described;
  described["description"] = description;
  if (answer.find('/') != std::string_view::npos) {
    described["content"] = content(answer, {});
  } else if (!answer.empty()) {
    json::object reference;
    reference["$ref"] = cat("#/components/schemas/", answer);
    described["content"] = content(kJson, std::move(reference));
  }
  return described;
}

json::object schema_of_part(std::string_view name) {
  if (name == "port") {
    return {{"type", "integer"}, {"minimum", 1}, {"maximum", 65535}};
  }
  if (name == "process" || name == "index") {
    return {{"type", "integer"}, {"minimum", 1}};
  }
  return {{"type", "string"}};
}

json::array parameters_of(const Route& route) {
  json::array parameters;
  const auto add = [&](std::string_view name, const char* place, bool required,
                       json::object schema) {
    parameters.push_back(
        json::object{{"name", name}, {"in", place}, {"required", required}, {"schema", schema}});
  };
  for (const std::string_view part : split(route.path, '/')) {
    if (part.starts_with('{')) {
      const std::string_view name = part.substr(1, part.size() - 2);
      add(name, "path", true, schema_of_part(name));
    }
  }
  if (route.query != nullptr) {
    route.query([&](const Form& form) {
      for (const Field& field : form) {
        Field never_null = field;  // A query has no way to say null.
        never_null.required = true;
        add(field.name, "query", field.required, schema_of(never_null));
      }
    });
  }
  return parameters;
}

bool takes_key(const Route& route) {
  bool found = false;
  if (route.body != nullptr) {
    route.body([&](const Form& form) {
      found = std::ranges::count(form, std::string_view("key"), &Field::name) > 0;
    });
  }
  return found;
}

json::object operation_of(const Route& route) {
  json::object operation{{"summary", route.summary}, {"parameters", parameters_of(route)}};
  if (route.body != nullptr) {
    route.body([&](const Form& form) {
      operation["requestBody"] = {{"required", true}, {"content", content(kJson, schema_of(form))}};
    });
  } else if (!route.raw_body.empty()) {
    const json::object bytes{{"type", "string"}, {"format", "binary"}};
    operation["requestBody"].emplace_object()["content"] = content(route.raw_body, bytes);
  }
  json::object& responses = operation["responses"].emplace_object();
  responses[cat(route.status)] = response("Success.", route.answer);
  if (route.status == 201 && takes_key(route)) {
    responses["200"] = response("It exists already, under this key.", route.answer);
  }
  responses["default"] = route.method == kAnyMethod
                             ? response("The service's own answer, or an Error.", route.answer)
                             : response("An error.", "Error");
  return operation;
}

json::object make_document() {
  json::object paths;
  for (const Route& route : routes()) {
    std::string method(route.method);
    for (char& letter : method) {
      letter = static_cast<char>(std::tolower(letter));
    }
    json::value& path = paths[route.path];
    json::object& operations = path.is_null() ? path.emplace_object() : path.as_object();
    const bool takes_any = route.method == kAnyMethod;
    for (const auto name : split(takes_any ? kUsualMethods : std::string_view(method), ' ')) {
      operations[name] = operation_of(route);
    }
  }
  json::object components;
  json::object& schemas = components["schemas"].emplace_object() = answer_schemas();
  for (const json::object& more : {audit_schemas(), usage_schemas(), admin_schemas()}) {
    schemas.insert(more.begin(), more.end());
  }
  components["securitySchemes"].emplace_object()["key"] = {{"type", "http"}, {"scheme", "bearer"}};
  json::object key;
  key["key"].emplace_array();
  json::array security;
  security.push_back(std::move(key));
  return {{"openapi", "3.1.0"},
          {"info", {{"title", "dsec"}, {"version", DSEC_VERSION}, {"description", kDescription}}},
          {"paths", std::move(paths)},
          {"components", std::move(components)},
          {"security", std::move(security)}};
}

}  // namespace

const json::object& openapi_document() {
  static const json::object document = make_document();
  return document;
}

}  // namespace dsec::api::v1
