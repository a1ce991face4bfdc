// The JSON of answers, and their schemas, from one description of each.
#pragma once

#include "api/v1/json_values.h"

namespace dsec::api::v1 {

struct SandboxView {
  const Record& record;
  const NodeOptions& node;
};

struct JobView {
  const std::string& name;
  JobSettings settings;
  uint64_t running = 0;
  uint64_t paused = 0;
};

json::object to_json(const JobView& job);
json::object to_json(const RolloutRecord& rollout);
json::object to_json(const Checkpoint& checkpoint);
json::object to_json(const Error& error);
json::object to_json(const SandboxView& sandbox);
json::object to_json(const Stepped<protocol::Finished>& result);
json::object to_json(const protocol::ProcessState& process);
json::object to_json(const ProcessEnd& end);
json::object to_json(const Image& image);
json::object to_json(const Stepped<Snapshot>& snapshot);

json::object view(const Node& node, const Record& record);

// The last line of a stream that failed.
json::object error_event(const Error& error);

// Of what to_json() gives, by name.
json::object member_schemas();

}  // namespace dsec::api::v1
