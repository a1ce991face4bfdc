#include "cli/log_entry.h"

#include <boost/json/parse.hpp>
#include <ctime>

#include "api/json_text.h"
#include "base/crypto.h"

namespace dsec::cli {

const json::object& LogEntry::error() const {
  static const json::object none;
  return result ? object_at(*result, "error") : none;
}

std::chrono::milliseconds LogEntry::time() const {
  tm parts{};
  const char* rest = strptime(at.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) {
    return {};
  }
  const std::string_view fraction = *rest == '.' ? std::string_view(rest).substr(1, 3) : "";
  return std::chrono::seconds(timegm(&parts)) +
         std::chrono::milliseconds(parse_number<unsigned>(fraction).value_or(0));
}

Result<LogLine> parse_log_line(std::string_view text) {
  json::parse_options options;
  // A memo's value and a model's chunks lie a few levels down.
  options.max_depth = api::kDeepestJsonText + 8;
  json::error_code error;
  json::value value = json::parse(text, error, {}, options);
  if (error || !value.is_object()) {
    return fail(Code::invalid_request, "not a whole JSON object: ", quote(trim(text)));
  }
  json::object& fields = value.get_object();
  if (text_at(fields, "event") == "error") {
    return LogLine{.damage = error_in(fields)};
  }
  const auto index = number_at(fields, "index");
  LogEntry entry{text_at(fields, "sandbox"), index.value_or(0), text_at(fields, "step"),
                 text_at(fields, "kind"), text_at(fields, "at")};
  json::object* request = fields["request"].if_object();
  if (!index || *index < 0 || entry.kind.empty() || request == nullptr) {
    return fail(Code::invalid_request,
                R"(not an entry of a trajectory, which has "index", "kind" and "request")");
  }
  entry.request = std::move(*request);
  json::value& result = fields["result"];
  if (result.is_object()) {
    entry.result = std::move(result.get_object());
  } else if (!result.is_null()) {
    return fail(Code::invalid_request, R"("result" must be an object or null)");
  }
  return LogLine{std::move(entry)};
}

std::string bytes_at(const json::object& object, std::string_view name) {
  const std::string encoded = text_at(object, cat(name, "_base64"));
  auto decoded = encoded.empty() ? std::nullopt : from_base64(encoded);
  return decoded ? std::move(*decoded) : text_at(object, name);
}

}  // namespace dsec::cli
