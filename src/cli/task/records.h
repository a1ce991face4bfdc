// A file of JSON objects as people save it: JSON Lines, an array, or one object.
#pragma once

#include <functional>

#include "cli/json_fields.h"

namespace dsec::cli {

struct FileRecord {
  json::object fields;
  size_t line = 0;                 // At which it starts.
  std::optional<std::string> key;  // Its name in an object of records.
};

struct RecordFormat {
  std::string_view noun;  // For messages, such as "task".
  // Whether an object that holds only objects is taken as records by their names.
  bool may_be_keyed = false;
};

using RecordSink = std::function<Result<>(FileRecord)>;

// The bytes are UTF-8, or UTF-16 with a byte order mark. An error, `take`'s too, starts with the
// number of the line at which the bad record does.
Result<> parse_records(std::string_view bytes, const RecordFormat& format, const RecordSink& take);

// Gives the file's bytes to `parse`, and names the file in its error. "-" is standard input.
Result<> with_record_file(const std::string& path,
                          const std::function<Result<>(std::string_view)>& parse);

}  // namespace dsec::cli
