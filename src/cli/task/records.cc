#include "cli/task/records.h"

#include <iconv.h>

#include <algorithm>
#include <boost/json/stream_parser.hpp>

#include "base/scope_exit.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLargestRecordFile = kGiB;
constexpr size_t kDeepestRecord = 128;
constexpr size_t kShownAround = 16;

size_t count_newlines(std::string_view text) {
  return static_cast<size_t>(std::ranges::count(text, '\n'));
}

Result<std::string> decode_utf16(std::string_view bytes) {
  const iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    return fail(Code::invalid_request, "this system cannot read UTF-16; save the file as UTF-8");
  }
  const ScopeExit release([&] { iconv_close(converter); });
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  text.resize(text.size() - room);
  if (unread > 0) {
    return fail(Code::invalid_request, "line ", count_newlines(text) + 1,
                ": it is not valid UTF-16");
  }
  return text;
}

bool holds_only_objects(const json::object& object) {
  return std::ranges::all_of(object, [](const auto& field) { return field.value().is_object(); });
}

// Finds the top-level objects, and those in top-level arrays, and knows the line of each.
class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, const RecordFormat& format, const RecordSink& take)
      : format_(format), take_(take), rest_(text) {}

  Result<> split() {
    for (skip_space(); !rest_.empty(); skip_space()) {
      DSEC_CHECK(skip("[") ? take_array() : take_top_object());
    }
    return {};
  }

  // At which the last value starts.
  size_t line() const { return first_line_; }

 private:
  void advance(size_t bytes) {
    line_ += count_newlines(rest_.substr(0, bytes));
    rest_.remove_prefix(std::min(bytes, rest_.size()));
  }

  // Files that were joined have a byte order mark at each start.
  void skip_space() {
    constexpr std::string_view kMark = "\xef\xbb\xbf";
    for (advance(rest_.find_first_not_of(" \t\r\n")); rest_.starts_with(kMark);
         advance(rest_.find_first_not_of(" \t\r\n"))) {
      advance(kMark.size());
    }
    first_line_ = line_;
  }

  bool skip(std::string_view word) {
    skip_space();
    if (!rest_.starts_with(word)) {
      return false;
    }
    advance(word.size());
    skip_space();
    return true;
  }

  Result<json::value> read_value() {
    json::stream_parser parser({}, {.max_depth = kDeepestRecord});
    json::error_code error;
    const size_t used = parser.write_some(rest_.data(), rest_.size(), error);
    if (!error && !parser.done()) {
      return fail(Code::invalid_request, "the file ends inside this ", format_.noun);
    }
    if (error) {
      const size_t more = count_newlines(rest_.substr(0, used));
      // One line may be a megabyte long.
      const size_t start = used - std::min(used, kShownAround);
      return fail(Code::invalid_request, "it is not valid JSON in UTF-8: ", error.message(),
                  more > 0 ? cat(" at line ", line_ + more) : "", ", near ",
                  quote(to_utf8(rest_.substr(start, used - start + kShownAround))));
    }
    advance(used);
    return parser.release();
  }

  Result<json::object> read_object() {
    if (!rest_.starts_with('{')) {
      return fail(Code::invalid_request, "a ", format_.noun,
                  " must be a JSON object, and this starts with ",
                  quote(rest_.substr(0, std::min<size_t>(rest_.find('\n'), 20))));
    }
    DSEC_TRY(value, read_value());
    return std::move(value.get_object());
  }

  Result<> take_array() {
    for (bool is_first = true; !skip("]"); is_first = false) {
      const bool is_apart = is_first || skip(",");
      if (rest_.empty()) {
        return fail(Code::invalid_request, "the file ends inside the array");
      }
      if (!is_apart) {
        return fail(Code::invalid_request, "a comma must come between the array's ", format_.noun,
                    's');
      }
      DSEC_TRY(fields, read_object());
      DSEC_CHECK(take_({std::move(fields), first_line_}));
    }
    return {};
  }

  Result<> take_top_object() {
    const std::string_view start = rest_;
    DSEC_TRY(fields, read_object());
    if (!format_.may_be_keyed || !holds_only_objects(fields)) {
      return take_({std::move(fields), first_line_});
    }
    // It is read again, for the lines of its records and for names that repeat.
    rest_ = start;
    line_ = first_line_;
    for (skip("{"); !skip("}"); skip(",")) {
      DSEC_TRY(key, read_value());
      skip(":");
      DSEC_TRY(inner, read_object());
      DSEC_CHECK(take_({std::move(inner), first_line_, std::string(key.get_string())}));
    }
    return {};
  }

  const RecordFormat& format_;
  const RecordSink& take_;
  std::string_view rest_;
  size_t line_ = 1;
  size_t first_line_ = 1;
};

}  // namespace

Result<> parse_records(std::string_view bytes, const RecordFormat& format, const RecordSink& take) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  DSEC_TRY(decoded, is_utf16 ? decode_utf16(bytes) : std::string());
  const std::string_view text = is_utf16 ? decoded : bytes;
  if (text.starts_with("PAR1")) {
    return fail(Code::invalid_request, "it is a Parquet file; export it as JSON Lines");
  }
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    return fail(Code::invalid_request, "line 1: it is not text in UTF-8, or in UTF-16 with a byte ",
                "order mark; save the file as UTF-8");
  }
  RecordSplitter splitter(text, format, take);
  const auto split = splitter.split();
  return split ? ok() : fail_within(split.error(), "line ", splitter.line());
}

Result<> with_record_file(const std::string& path,
                          const std::function<Result<>(std::string_view)>& parse) {
  DSEC_TRY(bytes, path == "-" ? read_all(STDIN_FILENO, kLargestRecordFile)
                              : read_file(AT_FDCWD, path, kLargestRecordFile));
  const auto parsed = parse(bytes);
  return parsed ? ok() : fail_within(parsed.error(), path == "-" ? "standard input" : path);
}

}  // namespace dsec::cli
