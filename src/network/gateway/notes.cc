#include "network/gateway/notes.h"

#include <algorithm>

#include "base/log.h"

namespace dsec::network {
namespace {

constexpr size_t kMostIncidents = 16;  // Of each offence, between two collections.
constexpr size_t kScanPlaces = 20;
constexpr unsigned kFloodExcesses = 1000;
constexpr Duration kWindow = 60s;

}  // namespace

void Notes::add(Offence offence, std::string detail) {
  auto& incidents = report_.incidents;
  const auto alike =
      static_cast<size_t>(std::ranges::count(incidents, offence, &Incident::offence));
  if (alike < kMostIncidents && std::ranges::count(incidents, detail, &Incident::detail) == 0) {
    incidents.push_back({offence, std::move(detail), static_cast<uint64_t>(unix_millis())});
  }
}

void Notes::roll_window() {
  if (Clock::now() >= window_ends_) {
    window_ends_ = after(kWindow);
    knocked_.clear();
    excesses_ = 0;
  }
}

void Notes::denied(const Target& target, std::string_view why) {
  add(Offence::denied_connection, cat(target.text(), ": ", why));
  knocked(target);
}

void Notes::knocked(const Target& target) {
  roll_window();
  if (knocked_.size() < kScanPlaces && knocked_.insert(target.text()).second &&
      knocked_.size() == kScanPlaces) {
    add(Offence::port_scan, cat(kScanPlaces, " closed hosts or ports were tried within a minute, ",
                                "the last being ", target.text()));
  }
}

void Notes::exceeded() {
  roll_window();
  if (++excesses_ == kFloodExcesses) {
    add(Offence::flood, cat("the network's limits held back ", kFloodExcesses,
                            " connections or packets within a minute"));
  }
}

void Notes::troubled(std::string what) {
  // For all sandboxes together, so that none can fill the disk with it.
  static Deadline next_line;
  if (Clock::now() >= next_line) {
    next_line = after(10s);
    log_warning(what);
  }
  report_.troubled_at_ns = monotonic_ns();
  report_.trouble = std::move(what);
}

Report Notes::collect() {
  Report report = report_;
  report_.incidents.clear();
  return report;
}

}  // namespace dsec::network
