#include "api/e2b/envd/multipart.h"

#include <algorithm>

#include "base/units.h"
#include "http/fields.h"

namespace dsec::api::e2b {
namespace {

constexpr size_t kLargestPartHead = 16 * kKiB;

// As browsers write it: a quote, a carriage return and a line feed are percent-encoded. Others put
// a backslash before a quote or a backslash.
std::string take_quoted(std::string_view& rest) {
  constexpr std::pair<std::string_view, char> kEscapes[] = {
      {"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\"", '"'}, {"\\\\", '\\'}};
  std::string text;
  while (!rest.empty() && rest[0] != '"') {
    const auto* escape = std::ranges::find_if(
        kEscapes, [&](const auto& entry) { return rest.starts_with(entry.first); });
    const bool is_escape = escape != std::end(kEscapes);
    text += is_escape ? escape->second : rest[0];
    rest.remove_prefix(is_escape ? escape->first.size() : 1);
  }
  return text;
}

// From `kind; name=value; name="value"`.
std::string parameter_in(std::string_view header, std::string_view wanted) {
  for (size_t start = 0; (start = header.find(';')) != std::string_view::npos;) {
    header.remove_prefix(start + 1);
    const size_t equals = std::min(header.find('='), header.size());
    const std::string_view name = trim(header.substr(0, equals));
    header.remove_prefix(std::min(equals + 1, header.size()));
    const bool is_quoted = header.starts_with('"');
    header.remove_prefix(is_quoted ? 1 : 0);
    std::string value =
        is_quoted ? take_quoted(header) : std::string(trim(header.substr(0, header.find(';'))));
    if (http::equal_ignoring_case(name, wanted)) {
      return value;
    }
  }
  return "";
}

bool starts_in_any_case(std::string_view text, std::string_view start) {
  return http::equal_ignoring_case(text.substr(0, start.size()), start);
}

}  // namespace

std::optional<std::string> boundary_in(std::string_view content_type) {
  if (!starts_in_any_case(content_type, "multipart/form-data")) {
    return std::nullopt;
  }
  return parameter_in(content_type, "boundary");
}

// The buffer starts just behind a delimiter.
Result<MultipartReader::Piece> MultipartReader::read_head() {
  if (buffer_.starts_with("--")) {
    place_ = Place::end;
    return Piece{Kind::end};
  }
  const size_t end = buffer_.find("\r\n\r\n");
  if (std::min(end, buffer_.size()) > kLargestPartHead) {
    return fail(Code::too_large, "a part's headers may be ", kLargestPartHead, " bytes long");
  }
  if (end == std::string::npos) {
    return Piece();
  }
  Piece part{Kind::part};
  for (const std::string_view line : split(std::string_view(buffer_).substr(0, end), '\n')) {
    if (starts_in_any_case(line, "Content-Disposition:")) {
      part.text = parameter_in(line, "filename");
    }
  }
  buffer_.erase(0, end + 4);
  place_ = Place::content;
  return part;
}

Result<MultipartReader::Piece> MultipartReader::next() {
  if (place_ == Place::end) {
    return Piece{Kind::end};
  }
  if (place_ == Place::head) {
    return read_head();
  }
  const size_t found = buffer_.find(delimiter_);
  const size_t sure = found != std::string::npos
                          ? found
                          : buffer_.size() - std::min(buffer_.size(), delimiter_.size() - 1);
  Piece content{Kind::content, buffer_.substr(0, sure)};
  buffer_.erase(0, sure);
  if (place_ == Place::content && sure > 0) {
    return content;
  }
  if (found == std::string::npos) {
    return Piece();
  }
  buffer_.erase(0, delimiter_.size());
  return std::exchange(place_, Place::head) == Place::content ? Piece{Kind::part_end} : read_head();
}

}  // namespace dsec::api::e2b
