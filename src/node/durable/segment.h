// What the store has of a durable rollout: a numbered series of segments, each written only if its
// number is free. So whoever writes the next one has the rollout, and no other can acknowledge a
// step. All of it is stored in wire form.
#pragma once

#include "image/image.h"
#include "node/sandbox.h"

namespace dsec {

struct ShippedLayer {
  std::string digest;
  uint64_t size_bytes = 0;
  std::string index_digest;
  DSEC_WIRE(digest, size_bytes, index_digest)

  Layer layer() const { return {digest, size_bytes, index_digest}; }
};

// The files as they were after an entry, with no other entry under way.
struct RestorePoint {
  uint64_t index = 0;
  std::vector<ShippedLayer> layers;  // Over the image, the lowest first.
  network::RuleTexts rules;
  bool had_processes = false;
  DSEC_WIRE(index, layers, rules, had_processes)
};

struct ShippedCheckpoint {
  Checkpoint checkpoint;
  std::vector<ShippedLayer> layers;
  DSEC_WIRE(checkpoint, layers)
};

struct ShippedFinding {
  uint64_t kind = 0;
  uint64_t entry = 0;
  std::string detail;
  std::string step;
  uint64_t at_ms = 0;
  uint64_t count = 0;
  DSEC_WIRE(kind, entry, detail, step, at_ms, count)
};

// All that another node needs, besides the log.
struct Estate {
  std::string id;
  std::string node;
  Description description;
  StopReason ended = StopReason::none;
  uint64_t epoch = 0;  // These three are the trainer's.
  std::string claim;
  uint64_t trainer = 0;
  RestorePoint point;
  std::vector<ShippedCheckpoint> checkpoints;
  std::vector<ShippedFinding> findings;
  uint64_t audit_entry = 0;  // Where the audit began. Zero: it has not.
  uint64_t audit_at_us = 0;
  bool needs_point = false;  // Its files cannot be rebuilt from `point`.
  bool is_paused = false;
  Cause paused_by = Cause::caller;
  DSEC_WIRE(id, node, description, ended, epoch, claim, trainer, point, checkpoints, findings,
            audit_entry, audit_at_us, needs_point, is_paused, paused_by)
};

struct Segment {
  std::string
      writer;  // The id of a sandbox. One that takes over first writes a segment with no log.
  uint64_t log_offset = 0;
  std::string log;
  std::vector<uint64_t> contents;  // The entries concluded in it that have a file.
  Estate estate;
  DSEC_WIRE(writer, log_offset, log, contents, estate)

  uint64_t log_end() const { return log_offset + log.size(); }
};

}  // namespace dsec
