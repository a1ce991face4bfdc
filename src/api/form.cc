#include "api/form.h"

#include <algorithm>
#include <boost/json/parser.hpp>
#include <cmath>

namespace dsec::api {
namespace {

constexpr size_t kDeepest = 16;
constexpr size_t kMostValues = 100'000;

std::string_view view(const json::string& text) { return {text.data(), text.size()}; }

// Stores one JSON value in a field's target.
class Filler {
 public:
  Filler(const Field& field, std::string path, const json::value& value)
      : field_(field), path_(std::move(path)), value_(value) {}

  Result<> operator()(bool* target) const {
    if (!value_.is_bool()) {
      return must_be("true or false");
    }
    *target = value_.get_bool();
    return {};
  }

  Result<> operator()(double* target) const {
    if (!value_.is_number()) {
      return must_be("a number");
    }
    *target = value_.to_number<double>();
    const auto [least, most] = field_.range;
    return *target >= least && *target <= most
               ? ok()
               : must_be(cat("from ", least, " to ", most, ", not ", *target));
  }

  Result<> operator()(int64_t* target) const {
    double number = 0;
    if (!value_.is_number() || std::modf(value_.to_number<double>(), &number) != 0) {
      return must_be("a whole number");
    }
    DSEC_CHECK((*this)(&number));
    *target = static_cast<int64_t>(number);
    return {};
  }

  Result<> operator()(std::string* target) const {
    DSEC_TRY(text, text_of(value_, "a string"));
    DSEC_CHECK(check_size(text.size()));
    if (!field_.one_of.empty() && !is_among(text, field_.one_of)) {
      return must_be(cat("one of: ", field_.one_of, "; not ", quote(text)));
    }
    *target = text;
    return {};
  }

  Result<> operator()(std::optional<std::string>* target) const {
    return (*this)(&target->emplace());
  }

  Result<> operator()(Bytes* target) const {
    if (!value_.is_string()) {
      return must_be("a string");
    }
    target->value = view(value_.get_string());
    return check_size(target->value->size());
  }

  Result<> operator()(Choice* target) const {
    return value_.is_number() ? (*this)(&target->emplace<int64_t>())
                              : (*this)(&target->emplace<std::string>());
  }

  Result<> operator()(Switch* target) const {
    if (value_.is_bool()) {
      target->word = value_.get_bool() ? split(field_.one_of, ' ').front() : "";
      return {};
    }
    return value_.is_string() ? (*this)(&target->word)
                              : must_be(cat("true, false or one of: ", field_.one_of));
  }

  Result<> operator()(std::vector<std::string>* target) const {
    constexpr std::string_view kWanted = "a list of strings";
    if (!value_.is_array()) {
      return must_be(kWanted);
    }
    size_t size = 0;
    for (const json::value& element : value_.get_array()) {
      DSEC_TRY(text, text_of(element, kWanted));
      target->emplace_back(text);
      size += text.size() + 1;
    }
    return check_size(size);
  }

  template <class Value>
  Result<> operator()(std::map<std::string, Value>* target) const {
    constexpr bool kFlags = std::is_same_v<Value, bool>;
    constexpr std::string_view kWanted = kFlags ? "an object of booleans" : "an object of strings";
    if (!value_.is_object()) {
      return must_be(kWanted);
    }
    size_t size = 0;
    for (const auto& [key, element] : value_.get_object()) {
      const std::string name(key);
      if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
        return must_be(cat("keyed by names without \"=\" or NUL, not ", quote(name)));
      }
      size += name.size() + 1;
      if (element.is_null()) {
        continue;
      }
      if constexpr (kFlags) {
        if (!element.is_bool()) {
          return must_be(kWanted);
        }
        (*target)[name] = element.get_bool();
      } else {
        DSEC_TRY(text, text_of(element, kWanted));
        (*target)[name] = text;
        size += text.size();
      }
    }
    return check_size(size);
  }

  Result<> operator()(const Inner& inner) const;
  Result<> operator()(const Objects& objects) const;

 private:
  Failure must_be(std::string_view what) const {
    return fail(Code::invalid_request, quote(path_), " must be ", what);
  }

  Result<std::string_view> text_of(const json::value& value, std::string_view wanted) const {
    if (!value.is_string()) {
      return must_be(wanted);
    }
    const std::string_view text = view(value.get_string());
    if (text.find('\0') != std::string_view::npos) {
      return must_be("free of NUL characters");
    }
    return text;
  }

  Result<> check_size(size_t size) const {
    if (static_cast<double>(size) > field_.range.most) {
      const bool bulk = field_.range.most >= kMiB;
      return fail(bulk ? Code::too_large : Code::invalid_request, quote(path_), " may be ",
                  field_.range.most, " bytes long, and is ", size);
    }
    return static_cast<double>(size) < field_.range.least ? must_be("non-empty") : ok();
  }

  const Field& field_;
  std::string path_;
  const json::value& value_;
};

Result<const Field*> field_named(const Form& form, std::string_view name, std::string_view prefix,
                                 std::string_view kind) {
  if (const auto found = std::ranges::find(form, name, &Field::name); found != form.end()) {
    return &*found;
  }
  std::string known;
  for (const Field& field : form) {
    known += cat(known.empty() ? "" : ", ", field.name);
  }
  return fail(Code::invalid_request, "unknown ", kind, " ", quote(cat(prefix, name)),
              "; this takes ", known.empty() ? "none" : known);
}

Result<> fill(const Form& form, const json::object& object, const std::string& prefix) {
  for (const auto& [key, value] : object) {
    const std::string_view name(key.data(), key.size());
    DSEC_TRY(field, field_named(form, name, prefix, "field"));
    if (!value.is_null()) {
      DSEC_CHECK(std::visit(Filler(*field, cat(prefix, name), value), field->target));
    }
  }
  for (const Field& field : form) {
    const json::value* value = field.required ? object.if_contains(field.name) : nullptr;
    if (field.required && (value == nullptr || value->is_null())) {
      return fail(Code::invalid_request, quote(cat(prefix, field.name)), " is required");
    }
  }
  return {};
}

Result<> Filler::operator()(const Inner& inner) const {
  if (!value_.is_object()) {
    return must_be("an object");
  }
  *inner.present = true;
  return fill(*inner.form, value_.get_object(), path_ + ".");
}

Result<> Filler::operator()(const Objects& objects) const {
  const json::array* list = value_.if_array();
  if (list == nullptr || static_cast<double>(list->size()) > field_.range.most ||
      !std::ranges::all_of(*list, &json::value::is_object)) {
    return must_be(cat("a list of up to ", field_.range.most, " objects"));
  }
  for (size_t index = 0; index < list->size(); ++index) {
    DSEC_CHECK(fill(*objects.form, list->at(index).get_object(), cat(path_, '[', index, "].")));
    objects.take();
  }
  return {};
}

// A parsed value is some twelve times the size of "0,", so they are counted before parsing.
size_t count_values(std::string_view text) {
  size_t count = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (in_string && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && text[at] == ',') {
      ++count;
    }
  }
  return count;
}

// A query has only text, so the field's type says how to read it.
json::value from_text(const Field& field, const std::string& text) {
  if (std::holds_alternative<bool*>(field.target) && is_among(text, "true false")) {
    return text == "true";
  }
  if (const auto number = parse_number<int64_t>(text);
      number && std::holds_alternative<int64_t*>(field.target)) {
    return *number;
  }
  double fraction = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), fraction);
  if (std::holds_alternative<double*>(field.target) && error == std::errc() &&
      stop == text.data() + text.size()) {
    return fraction;
  }
  return json::string(text);
}

}  // namespace

Result<> fill_from_json(const Form& form, std::string_view body) {
  if (body.starts_with("\xef\xbb\xbf")) {
    body.remove_prefix(3);
  }
  if (body.size() > kMostValues && count_values(body) > kMostValues) {
    return fail(Code::too_large, "the body may hold ", kMostValues, " JSON values");
  }
  json::parse_options options;
  options.max_depth = kDeepest;
  json::error_code error;
  json::parser parser({}, options);
  const size_t offset = parser.write(body, error);
  if (error == json::error::too_deep) {
    return fail(Code::invalid_request, "the JSON body is nested more than ", kDeepest,
                " levels deep");
  }
  if (error) {
    return fail(Code::invalid_request, "the body is not valid JSON in UTF-8: ", error.message(),
                " at byte ", offset);
  }
  const json::value parsed = parser.release();
  if (!parsed.is_object()) {
    return fail(Code::invalid_request, "the body must be a JSON object");
  }
  return fill(form, parsed.get_object(), "");
}

Result<> fill_from_query(const Form& form, const http::Fields& query) {
  json::object object;
  for (const auto& [name, text] : query) {
    DSEC_TRY(field, field_named(form, name, "", "query parameter"));
    json::value& slot = object[name];
    if (std::holds_alternative<std::vector<std::string>*>(field->target)) {
      (slot.is_null() ? slot.emplace_array() : slot.get_array()).emplace_back(text);
    } else if (slot.is_null()) {
      slot = from_text(*field, text);
    } else {
      return fail(Code::invalid_request, "query parameter ", quote(name), " is given twice");
    }
  }
  return fill(form, object, "");
}

}  // namespace dsec::api
