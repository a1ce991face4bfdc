#include "cli/import_queue.h"

#include <algorithm>
#include <utility>

#include "cli/import_source.h"

namespace dsec::cli {
namespace {

bool is_rate_limit(const Error& error) {
  return error.code == Code::store_unavailable &&
         error.message.find("the registry is limiting requests") != std::string::npos;
}

// An errno means that the connection to the server was lost.
bool is_worth_retrying(const Error& error) {
  return traits(error.code).retryable || error.os_error != 0;
}

}  // namespace

std::string origin_of(std::string_view source) {
  if (!source.starts_with(kRegistryScheme)) {
    return "";
  }
  const std::string host = registry_of(source);
  return host.empty() ? "the default registry" : host;
}

ImportQueue::ImportQueue(const std::vector<ListEntry>& entries, Duration rate_limit_wait)
    : rate_limit_wait_(rate_limit_wait), tries_(entries.size()) {
  for (const ListEntry& entry : entries) {
    Origin& origin = by_name_[origin_of(entry.source)];
    origin.ready.push_back(origins_.size());
    origins_.push_back(&origin);
  }
}

std::optional<ImportQueue::Attempt> ImportQueue::take(Deadline now) {
  while (!delayed_.empty() && delayed_.begin()->first <= now) {
    const size_t index = delayed_.extract(delayed_.begin()).mapped();
    origins_[index]->ready.push_front(index);
  }
  Origin* chosen = nullptr;
  for (auto& [name, origin] : by_name_) {
    const bool can_start = !origin.ready.empty() && !origin.probing && origin.paused_until <= now;
    if (can_start && (chosen == nullptr || origin.ready.front() < chosen->ready.front())) {
      chosen = &origin;
    }
  }
  if (chosen == nullptr) {
    return std::nullopt;
  }
  const Attempt attempt{chosen->ready.front(), chosen->round};
  chosen->ready.pop_front();
  chosen->probing = chosen->limited_since.has_value();
  return attempt;
}

void ImportQueue::succeed(const Attempt& attempt) {
  ++succeeded_;
  Origin& origin = *origins_[attempt.index];
  // One that began before the latest refusal says nothing about the limit.
  if (attempt.round == origin.round) {
    origin.probing = false;
    origin.limited_since.reset();
    origin.pause = {};
  }
}

ImportQueue::Verdict ImportQueue::fail(const Attempt& attempt, const Error& error, Deadline now) {
  Origin& origin = *origins_[attempt.index];
  if (attempt.round == origin.round) {
    origin.probing = false;
  }
  if (!origin.given_up && is_rate_limit(error)) {
    return wait_out_limit(attempt, error, now);
  }
  const unsigned tries = ++tries_[attempt.index];
  if (!origin.given_up && is_worth_retrying(error) && tries < kMostTries) {
    delayed_.emplace(now + kFirstPause * (1U << (tries - 1)), attempt.index);
    return {};
  }
  failures_[attempt.index] = error.message;
  return {.is_final = true};
}

ImportQueue::Verdict ImportQueue::wait_out_limit(const Attempt& attempt, const Error& error,
                                                 Deadline now) {
  Origin& origin = *origins_[attempt.index];
  // To the back, in case the limit is on this repository alone.
  origin.ready.push_back(attempt.index);
  if (attempt.round != origin.round) {
    return {};
  }
  ++origin.round;
  origin.limited_since = origin.limited_since.value_or(now);
  const Duration left = *origin.limited_since + rate_limit_wait_ - now;
  if (left > Duration()) {
    origin.pause = std::clamp(origin.pause * 2, kFirstPause, kLongestPause);
    origin.paused_until = now + std::min(origin.pause, left);
    return {.pause = origin.paused_until - now};
  }

  origin.given_up = true;
  std::erase_if(delayed_, [&](const auto& delayed) {
    if (origins_[delayed.second] == &origin) {
      origin.ready.push_back(delayed.second);
    }
    return origins_[delayed.second] == &origin;
  });
  for (const size_t index : origin.ready) {
    failures_[index] = "the registry was still limiting requests after --rate-limit-wait";
  }
  failures_[attempt.index] = error.message;
  return {.is_final = true, .others_failed = std::exchange(origin.ready, {}).size() - 1};
}

}  // namespace dsec::cli
