#include "cli/import_list.h"

#include <algorithm>
#include <unordered_map>

#include "cli/import_source.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::cli {
namespace {

constexpr size_t kLongestList = 256 * kMiB;
constexpr size_t kMostErrorsShown = 20;
constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kTarSuffixes[] = {".tar.gz", ".tar.xz", ".tar.zst", ".tar",
                                             ".tgz",    ".txz",    ".tzst"};

Failure bad_line(const auto&... parts) { return fail(Code::invalid_request, parts...); }

// Takes a line off the front of `text`. It ends with LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

// Within quotes, a doubled quote stands for one.
Result<std::string> take_quoted(std::string_view& line) {
  const char mark = line.front();
  std::string field;
  while (line.starts_with(mark)) {
    const size_t end = line.find(mark, 1);
    if (end == std::string_view::npos) {
      return bad_line("a quote is not closed");
    }
    field += line.substr(1, end);
    line.remove_prefix(end + 1);
  }
  field.pop_back();
  if (!line.empty() && kBlanks.find(line.front()) == std::string_view::npos) {
    return bad_line("put a space after the closing quote of ", quote(field));
  }
  return field;
}

Result<std::vector<std::string>> split_fields(std::string_view line) {
  std::vector<std::string> fields;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
    if (line.empty() || line.front() == '#') {
      return fields;
    }
    if (line.front() == '"' || line.front() == '\'') {
      DSEC_TRY(field, take_quoted(line));
      fields.push_back(std::move(field));
    } else {
      fields.emplace_back(line.substr(0, line.find_first_of(kBlanks)));
      line.remove_prefix(fields.back().size());
    }
  }
}

std::string_view without_tar_suffix(std::string_view path) {
  for (const std::string_view suffix : kTarSuffixes) {
    if (path.ends_with(suffix)) {
      return path.substr(0, path.size() - suffix.size());
    }
  }
  return path;
}

bool is_bare_reference(const std::string& field, const ListFolder& folder) {
  if (!is_path_source(field) || !saved_image_scheme(field).empty()) {
    return false;
  }
  const bool looks_like_path = field.starts_with('/') || field.starts_with('.') ||
                               field.ends_with('/') || without_tar_suffix(field) != field;
  return !looks_like_path && !folder.exists(absolute_source(field, folder.path));
}

// No repository's name has capitals, whereas most titles and column headings do.
bool is_registry_reference(std::string_view text) {
  const std::string_view path = text.substr(registry_of(cat(kRegistryScheme, text)).size());
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  return image::check_name(text) &&
         std::ranges::none_of(path.substr(0, path.find(':')), is_capital);
}

Result<std::string> complete_source(std::string field, const ListFolder& folder, ListUse use) {
  const auto is_control = [](char byte) {
    return static_cast<uint8_t>(byte) < 0x20 || byte == 0x7f;
  };
  if (!is_utf8(field) || std::ranges::any_of(field, is_control)) {
    return bad_line(quote(field), " has a control character, or is not UTF-8");
  }
  const std::string_view scheme = saved_image_scheme(field);
  if (field.size() == scheme.size() || field[scheme.size()] == '~') {
    return bad_line(quote(field), " is not a source; write a path in full, without ~");
  }
  if (is_bare_reference(field, folder)) {
    if (use == ListUse::names) {
      DSEC_CHECK(image::check_name(field));
    } else if (!is_registry_reference(field)) {
      return bad_line(quote(field), " is neither a registry reference nor a file that exists");
    }
    return cat(kRegistryScheme, field);
  }
  if (!is_path_source(field)) {
    DSEC_CHECK(image::parse_source(field));
  }
  return absolute_source(field, folder.path);
}

std::string default_name(std::string_view source) {
  for (const std::string_view scheme : {kRegistryScheme, kDaemonScheme, kBuiltinScheme}) {
    if (source.starts_with(scheme)) {
      return std::string(source.substr(scheme.size()));
    }
  }
  const std::string_view scheme = saved_image_scheme(source);
  source.remove_prefix(scheme.size());
  std::string_view path = scheme.empty() ? source : source.substr(0, source.find(':'));
  const std::string_view tag = source.substr(path.size());
  while (path.ends_with('/')) {
    path.remove_suffix(1);
  }
  return cat(without_tar_suffix(path.substr(path.rfind('/') + 1)), tag);
}

// Nothing for a line that is blank or a comment.
Result<std::optional<ListEntry>> parse_line(std::string_view line, const ListFolder& folder,
                                            ListUse use) {
  DSEC_TRY(fields, split_fields(line));
  if (fields.empty()) {
    return std::nullopt;
  }
  if (fields.size() > 2) {
    return bad_line("expected SOURCE [NAME], but ", quote(fields[2]),
                    " follows; put a path with spaces in quotes");
  }
  DSEC_TRY(source, complete_source(fields[0], folder, use));
  // A spreadsheet writes an empty cell as "".
  const bool is_named = fields.size() == 2 && !fields[1].empty();
  const std::string name = is_named ? fields[1] : default_name(source);
  if (const auto valid = image::check_name(name); !valid) {
    return bad_line(is_named ? "" : "add a NAME to the line: ", valid.error().message);
  }
  return ListEntry{std::move(source), name};
}

class ListParser {
 public:
  ListParser(const ListFolder& folder, ListUse use) : folder_(folder), use_(use) {}

  Result<> add(std::string_view line, size_t number) {
    // Files that were joined have one in the middle too.
    if (line.starts_with(kByteOrderMark)) {
      line.remove_prefix(kByteOrderMark.size());
    }
    DSEC_TRY(entry, parse_line(line, folder_, use_));
    if (!entry) {
      return {};
    }
    const auto [first, is_new] = places_.try_emplace(entry->name, Place{entries_.size(), number});
    if (is_new) {
      entries_.push_back(std::move(*entry));
    } else if (entries_[first->second.index] != *entry) {
      return bad_line("line ", first->second.line, " gives the name ", quote(entry->name),
                      " to another source; name one of them otherwise");
    }
    return {};
  }

  std::vector<ListEntry> finish() { return std::move(entries_); }

 private:
  struct Place {
    size_t index, line;
  };

  const ListFolder& folder_;
  ListUse use_;
  std::vector<ListEntry> entries_;
  std::unordered_map<std::string, Place> places_;
};

}  // namespace

Result<std::vector<ListEntry>> parse_import_list(std::string_view text, std::string_view label,
                                                 const ListFolder& folder, ListUse use) {
  if (text.find('\0') != std::string_view::npos) {
    return fail(Code::invalid_request, label, " is UTF-16, or not text; save it as UTF-8");
  }
  ListParser parser(folder, use);
  std::string errors;
  size_t error_count = 0;
  for (size_t number = 1; !text.empty(); ++number) {
    const auto added = parser.add(take_line(text), number);
    if (!added && ++error_count <= kMostErrorsShown) {
      errors += cat(label, ':', number, ": ", added.error().message, '\n');
    }
  }
  if (error_count > kMostErrorsShown) {
    errors += cat("and ", error_count - kMostErrorsShown, " more\n");
  }
  if (error_count > 0) {
    return fail(Code::invalid_request, errors);
  }
  return parser.finish();
}

Result<std::vector<ListEntry>> read_import_list(const std::string& file, ListUse use) {
  const bool is_input = file == "-";
  DSEC_TRY(text, is_input ? read_all(STDIN_FILENO, kLongestList)
                          : read_file(AT_FDCWD, file, kLongestList));
  DSEC_TRY(directory, current_folder());
  const auto exists = [](const std::string& path) { return access(path.c_str(), F_OK) == 0; };
  return parse_import_list(text, is_input ? "standard input" : file, {directory, exists}, use);
}

std::string format_entry(const ListEntry& entry) {
  if (entry.source.find(' ') == std::string::npos) {
    return cat(entry.source, ' ', entry.name);
  }
  std::string line = "\"";
  for (const char letter : entry.source) {
    line.append(letter == '"' ? 2 : 1, letter);
  }
  return cat(line, "\" ", entry.name);
}

}  // namespace dsec::cli
