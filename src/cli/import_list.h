// The file that --from-list takes: lines of SOURCE [NAME].
#pragma once

#include <functional>
#include <vector>

#include "base/result.h"

namespace dsec::cli {

struct ListEntry {
  std::string source;  // As the server takes it: with a scheme, or an absolute path.
  std::string name;

  bool operator==(const ListEntry&) const = default;
};

// Where the list's relative paths start.
struct ListFolder {
  std::string path;
  std::function<bool(const std::string&)> exists;  // Takes an absolute path.
};

enum class ListUse : uint8_t {
  import,
  names,  // Nothing will be fetched, so any name of an image may stand as a source.
};

// Repeated lines come once. The error names each bad line, as LABEL:NUMBER.
Result<std::vector<ListEntry>> parse_import_list(std::string_view text, std::string_view label,
                                                 const ListFolder& folder,
                                                 ListUse use = ListUse::import);

// "-" is standard input.
Result<std::vector<ListEntry>> read_import_list(const std::string& file,
                                                ListUse use = ListUse::import);

// A line, without its end, that parses to the entry.
std::string format_entry(const ListEntry& entry);

}  // namespace dsec::cli
