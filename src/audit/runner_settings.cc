// The parts of a project's settings that a test runner reads.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "audit/judge.h"

namespace dsec::audit {
namespace {

std::string settings_in_package(std::string_view text) {
  boost::system::error_code error;
  const boost::json::value package = boost::json::parse(text, error);
  std::string settings;
  for (const char* place :
       {"/scripts/pretest", "/scripts/test", "/scripts/posttest", "/jest", "/mocha"}) {
    if (const auto* found = package.find_pointer(place, error)) {
      settings += cat(place, '=', boost::json::serialize(*found), '\n');
    }
  }
  return settings;
}

}  // namespace

std::string runner_settings(std::string_view name, std::string_view text) {
  text = text.substr(0, kMiB);
  if (name == "package.json") {
    return settings_in_package(text);
  }
  std::string settings;
  bool is_runners = false;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    if (raw.starts_with('[')) {
      is_runners = line.find("pytest") != std::string_view::npos;
    }
    const bool is_dotted = line.starts_with("pytest.") || line.starts_with("tool.pytest");
    if ((is_runners || is_dotted) && !line.empty() && !line.starts_with('#')) {
      settings += cat(line, '\n');
    }
  }
  return settings;
}

}  // namespace dsec::audit
