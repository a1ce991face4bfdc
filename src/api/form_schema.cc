// A form as JSON Schema.
#include <boost/json/value.hpp>

#include "api/form.h"

namespace dsec::api {
namespace {

// Only Bytes may hold NUL.
constexpr const char* kTextPattern = R"(^[^\x00]*$)";
constexpr const char* kKeyPattern = R"(^[^=\x00]+$)";

class Describer {
 public:
  explicit Describer(const Field& field) : field_(field) {}

  json::object operator()(bool*) const { return typed("boolean"); }
  json::object operator()(double*) const { return ranged("number", "minimum", "maximum"); }
  json::object operator()(int64_t*) const { return ranged("integer", "minimum", "maximum"); }
  json::object operator()(Bytes*) const { return ranged("string", "minLength", "maxLength"); }
  json::object operator()(std::string*) const { return text(); }
  json::object operator()(std::optional<std::string>*) const { return text(); }

  json::object operator()(Choice*) const {
    json::object schema = text();
    schema["type"] = field_.required ? json::array{"integer", "string"}
                                     : json::array{"integer", "string", "null"};
    const json::object number = ranged("integer", "minimum", "maximum");
    schema.insert(number.begin(), number.end());
    return schema;
  }

  json::object operator()(std::vector<std::string>*) const {
    json::object schema = holder("array");
    schema["items"] = {{"type", "string"}, {"pattern", kTextPattern}};
    if (field_.range.least > 0) {
      schema["minItems"] = 1;
    }
    return schema;
  }

  template <class Value>
  json::object operator()(std::map<std::string, Value>*) const {
    constexpr bool kFlags = std::is_same_v<Value, bool>;
    json::object schema = holder("object");
    schema["propertyNames"].emplace_object()["pattern"] = kKeyPattern;
    json::object& values = schema["additionalProperties"].emplace_object();
    values["type"] = json::array{kFlags ? "boolean" : "string", "null"};
    if (!kFlags) {
      values["pattern"] = kTextPattern;
    }
    return schema;
  }

  json::object operator()(Switch*) const {
    json::object schema = text();
    schema["type"].as_array().emplace_back("boolean");
    schema["enum"].as_array().insert(schema["enum"].as_array().end(), {true, false});
    return schema;
  }

  json::object operator()(const Inner& inner) const {
    json::object schema = schema_of(*inner.form);
    schema["type"] = typed("object").at("type");
    return schema;
  }

  json::object operator()(const Objects& objects) const {
    json::object schema = ranged("array", "minItems", "maxItems");
    schema["items"] = schema_of(*objects.form);
    return schema;
  }

 private:
  json::object typed(const char* type) const {
    json::object schema;
    schema["type"] = field_.required ? json::value(type) : json::array{type, "null"};
    return schema;
  }

  json::object ranged(const char* type, const char* least, const char* most) const {
    const auto plain = [](double number) {
      const auto whole = static_cast<int64_t>(number);
      return static_cast<double>(whole) == number ? json::value(whole) : json::value(number);
    };
    json::object schema = typed(type);
    schema[least] = plain(field_.range.least);
    schema[most] = plain(field_.range.most);
    return schema;
  }

  json::object text() const {
    if (field_.one_of.empty()) {
      json::object schema = ranged("string", "minLength", "maxLength");
      schema["pattern"] = kTextPattern;
      return schema;
    }
    json::object schema = typed("string");
    json::array& words = schema["enum"].emplace_array();
    for (const std::string_view word : split(field_.one_of, ' ')) {
      words.emplace_back(word);
    }
    if (!field_.required) {
      words.emplace_back(nullptr);
    }
    return schema;
  }

  json::object holder(const char* type) const {
    json::object schema = typed(type);
    schema["x-max-total-bytes"] = static_cast<int64_t>(field_.range.most);
    return schema;
  }

  const Field& field_;
};

}  // namespace

json::object schema_of(const Field& field) {
  json::object schema = std::visit(Describer(field), field.target);
  schema["description"] = field.help;
  return schema;
}

json::object schema_of(const Form& form) {
  json::object properties;
  json::array required;
  for (const Field& field : form) {
    properties[field.name] = schema_of(field);
    if (field.required) {
      required.emplace_back(field.name);
    }
  }
  return {{"type", "object"},
          {"properties", std::move(properties)},
          {"required", std::move(required)},
          {"additionalProperties", false}};
}

}  // namespace dsec::api
