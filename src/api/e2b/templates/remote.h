// A sandbox on whichever node, worked through /v1 with its caller's rights.
#pragma once

#include "api/e2b/templates/catalog.h"

namespace dsec::api::e2b::templates {

constexpr Duration kReadyPatience = 5min;

class Remote {
 public:
  using OutputSink = std::function<void(std::string_view)>;

  Remote(const Call& call, std::string id) : call_(call), id_(std::move(id)) {}

  const std::string& id() const { return id_; }

  // An empty action is the sandbox itself.
  Task<Result<json::object>> act(std::string_view method, std::string action,
                                 json::object body) const;
  Task<Result<>> remove() const { return discard(act("DELETE", "", {})); }

  // `program` has the fields that /v1's commands and processes share. To both, an exit code other
  // than 0 is an error, which quotes the last output.
  Task<Result<std::string>> output_of(json::object program) const;
  Task<Result<>> run(json::object program, const OutputSink& sink) const;

  // Starts the start command, and repeats the ready command until it succeeds.
  Task<Result<>> start_up(const Settings& settings, json::object program) const;

 private:
  static Task<Result<>> discard(Task<Result<json::object>> acting);
  Task<Result<>> follow(std::string process, const OutputSink& sink) const;
  Task<Result<>> check_not_failed(std::string process) const;

  const Call& call_;
  std::string id_;
};

}  // namespace dsec::api::e2b::templates
