// One description of a request's fields, which serves parsing, validation and OpenAPI.
#pragma once

#include <boost/json/object.hpp>
#include <map>
#include <variant>
#include <vector>

#include "http/fields.h"
#include "node/node.h"

namespace dsec::api {

namespace json = boost::json;

struct Field;
using Form = std::vector<Field>;

// An object within the request.
struct Inner {
  bool* present;
  std::shared_ptr<Form> form;
};

// A list of objects. Each is put into the form, and then `take` is called.
struct Objects {
  std::shared_ptr<Form> form;
  std::function<void()> take;
};

// A number, or text.
using Choice = std::variant<std::monostate, int64_t, std::string>;

// Text that may hold NUL, and may be absent as well as empty.
struct Bytes {
  std::optional<std::string> value;
};

// One of the field's words. True stands for the first of them, and false for none.
struct Switch {
  std::string word;
};

struct Field {
  std::string_view name;
  // Where the value goes. What is there beforehand is the default.
  std::variant<bool*, int64_t*, double*, std::string*, std::optional<std::string>*, Bytes*, Choice*,
               std::vector<std::string>*, std::map<std::string, std::string>*,
               std::map<std::string, bool>*, Switch*, Inner, Objects>
      target;
  std::string_view help;
  // Of a number; of a text's bytes; of the bytes of all in a list or an object; of how many
  // Objects.
  Range range{0, 256};
  bool required = false;
  std::string_view one_of;  // Words, with spaces between them.
};

constexpr bool kRequired = true;
constexpr size_t kLargestBody = 32 * kMiB;

Result<> fill_from_json(const Form& form, std::string_view body);
Result<> fill_from_query(const Form& form, const http::Fields& query);

json::object schema_of(const Field& field);
json::object schema_of(const Form& form);

}  // namespace dsec::api
