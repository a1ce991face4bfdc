// The JSON of answers, and their schemas, from one description of each.
#pragma once

#include "api/form.h"

namespace dsec::api::v1 {

struct SandboxView {
  const Record& record;
  const std::string& node;
};

json::object to_json(const Error& error);
json::object to_json(const SandboxView& sandbox);
json::object to_json(const Stepped<protocol::Finished>& result);
json::object to_json(const protocol::ProcessState& process);
json::object to_json(const Image& image);
json::object to_json(const Stepped<Snapshot>& snapshot);

// The last line of a stream that failed.
json::object error_event(const Error& error);

// By name, for the OpenAPI document.
json::object answer_schemas();

}  // namespace dsec::api::v1
