// Blocking HTTP requests from many threads, on connections that are kept for the next.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace dsec::store {

// Names of headers are in lower case.
using Fields = std::map<std::string, std::string>;

struct Request {
  std::string method = "GET";
  Fields query;
  Fields headers;
  std::string_view body;
  Duration patience = 5s;    // How long nothing may move.
  size_t limit = 16 * kMiB;  // Of the body of a successful answer.
  std::span<char> range;     // Takes the body of a 206, and of no other answer.
};

struct Answer {
  int status = 0;
  Fields headers;
  std::string body;
  size_t range_size = 0;
  bool is_cut = false;  // The body had no room, and the rest was not fetched.

  std::string_view header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

class Transport {
 public:
  explicit Transport(std::string ca_file) : ca_file_(std::move(ca_file)) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  // One attempt, which follows no redirect. `url` has the query. Any status is a success here.
  Result<Answer> send(const std::string& url, const Request& request);

 private:
  void* take_handle();
  void keep_handle(void* handle);

  std::string ca_file_;
  std::mutex mutex_;
  std::vector<void*> idle_;  // libcurl's handles, each with its connection.
};

}  // namespace dsec::store
