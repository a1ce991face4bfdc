#include "api/v1/json_values.h"

#include <boost/json/value.hpp>
#include <ctime>

namespace dsec::api::v1 {

json::value text(std::string_view bytes) {
  return is_utf8(bytes) ? json::string(bytes) : json::string(to_utf8(bytes));
}

// Boost writes 2.0 as 2E0, which is right and ugly.
json::value thousandths(uint64_t count) {
  return count % 1000 == 0 ? json::value(count / 1000)
                           : json::value(static_cast<double>(count) / 1000);
}

json::value timestamp(int64_t unix_ms) {
  const time_t seconds = unix_ms / 1000;
  tm parts{};
  char date[32];
  std::strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
  return text(cat(date, ".", cat(1000 + unix_ms % 1000).substr(1), "Z"));
}

json::value list_of(const std::vector<std::string>& texts) {
  json::array list;
  for (const std::string& element : texts) {
    list.push_back(text(element));
  }
  return list;
}

json::value pairs_of(const std::vector<std::string>& entries) {
  json::object pairs;
  for (const std::string_view entry : entries) {
    const size_t equals = entry.find('=');
    pairs[entry.substr(0, equals)] = text(entry.substr(equals + 1));
  }
  return pairs;
}

}  // namespace dsec::api::v1
