// HTTP requests to model servers: thousands at once, each for minutes, on one thread.
#pragma once

#include <vector>

#include "async/event.h"

namespace dsec {

struct Post {
  std::string url;
  std::vector<std::string> headers;
  std::string body;

  // Set before `ended`. An error with os_error EFBIG: the answer was too long.
  Result<unsigned> status;
  std::string content_type;
  std::string answer;
  Event ended;
};

class ModelClient {
 public:
  ModelClient();
  ~ModelClient();

  // It follows no redirect.
  Result<> start(const std::shared_ptr<Post>& post);
  // Closes its connection, so that the model server stops generating.
  void cancel(const std::shared_ptr<Post>& post);

 private:
  class Engine;

  std::unique_ptr<Engine> engine_;  // Made on first use.
};

}  // namespace dsec
