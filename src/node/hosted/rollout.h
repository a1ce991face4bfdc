// A hosted rollout: what was submitted, how it stands, and what a running one adds.
#pragma once

#include "agent/protocol/messages.h"
#include "node/hosted/disturbance.h"
#include "node/sandbox.h"
#include "node/verify/request.h"

namespace dsec {

// These three are stored in wire form.
struct WorkerFile {
  std::string path;
  std::string text;
  DSEC_WIRE(path, text)
};

struct Submission {
  Description sandbox;
  Description worker;
  std::vector<WorkerFile> files;
  protocol::Program program;
  uint64_t timeout_ms = 0;
  bool keep_sandbox = false;
  bool has_verify = false;
  VerifyRequest verify;
  DSEC_WIRE(sandbox, worker, files, program, timeout_ms, keep_sandbox, has_verify, verify)
};

struct RolloutStatus {
  std::string sandbox_id;
  std::string worker_id;
  bool failed = false;
  protocol::Failed error;
  protocol::Finished program;
  bool has_result = false;
  std::string result;
  uint64_t verify_index = 0;  // Of its entry. Zero: there was none.
  Verified verified;
  DSEC_WIRE(sandbox_id, worker_id, failed, error, program, has_result, result, verify_index,
            verified)
};

struct RolloutRecord {
  int64_t serial = 0;
  std::string job;
  std::string key;
  std::string fingerprint;
  int64_t finished_at_us = 0;  // No two are alike. Zero until then.
  RolloutStatus status;
};

// A model's answer that came after a pause, when its caller's timeout may have run out.
struct LateAnswer {
  std::string request_hash;
  std::string reply;  // A ModelReply in wire form.
  Deadline kept_until;
};

struct Rollout {
  RolloutRecord record;
  SandboxPtr sandbox;
  SandboxPtr worker;
  std::string worker_key;
  bool cancelled = false;
  bool is_abandoned = false;  // With its node, by the cluster.
  Disturbance disturbance;
  std::vector<LateAnswer> late_answers;
};

using RolloutPtr = std::shared_ptr<Rollout>;

// On the worker's own loopback.
constexpr uint16_t kGatewayPort = 7420;

}  // namespace dsec
