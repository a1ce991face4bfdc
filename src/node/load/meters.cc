#include "node/load/meters.h"

#include <algorithm>

namespace dsec {
namespace {

constexpr Duration kMeterTick = 10ms;

// The older a command is, the less a late reading matters.
bool is_due(const CommandMeter& meter, Deadline now) {
  const Duration age = now - meter.began;
  const Duration least = meter.subject.is_exact ? kMeterTick / 2 : 4 * kMeterTick;
  return meter.read_from ? now - meter.last.at >= std::clamp<Duration>(age / 32, least, 200ms)
                         : age >= kMeterTick / 2;
}

}  // namespace

std::shared_ptr<CommandMeter> Meters::start(Metered subject) {
  const auto place = meters_.emplace(meters_.end());
  ++jobs_[subject.job];
  std::shared_ptr<CommandMeter> meter(new CommandMeter{std::move(subject)},
                                      [this, place](const CommandMeter* ended) {
                                        meters_.erase(place);
                                        if (--jobs_[ended->subject.job] == 0) {
                                          jobs_.erase(ended->subject.job);
                                        }
                                        delete ended;
                                        on_change();
                                      });
  *place = meter;
  last_start_ = meter->began;
  // The load that stalls it would also delay its first reading.
  if (meter->subject.is_exact) {
    meter->read_from = meter->subject.resources();
    meter->last = meter->read_from ? meter->read_from->read(false) : Reading();
    meter->last.runnable = 1;
  }
  if (!std::exchange(is_reading_, true)) {
    spawn(keep_reading());
  }
  return meter;
}

uint64_t Meters::running_in(const std::string& job) const {
  const auto found = jobs_.find(job);
  return found == jobs_.end() ? 0 : found->second;
}

Appetites Meters::appetites() const {
  Appetites all;
  for (const auto& entry : meters_) {
    const Appetite& appetite = entry.lock()->appetite;
    all.pending_bytes += appetite.pending_bytes();
    all.grown_bytes += appetite.returnable_bytes();
  }
  return all;
}

void Meters::take(CommandMeter& meter, std::shared_ptr<const Resources> from,
                  const Reading& reading) {
  if (from == meter.read_from) {
    if (reading.at <= meter.last.at) {
      return;
    }
    const bool blames_node = meter.subject.was_paged_out || reading.at < short_of_memory_until;
    meter.tally.add(meter.last, reading, meter.subject.cores, blames_node);
    const Duration wall = reading.at - meter.began;
    meter.appetite.add(meter.last, reading, wall - meter.tally.stalled(wall, {}));
  }
  meter.read_from = std::move(from);
  meter.last = reading;
}

void Meters::catch_up(CommandMeter& meter) {
  if (meter.read_from) {
    Reading reading = meter.read_from->read(false);
    reading.runnable = meter.last.runnable;
    reading.blocked = meter.last.blocked;
    // Cgroups that have gone read as zero.
    if (reading.cpu >= meter.last.cpu) {
      take(meter, meter.read_from, reading);
    }
  }
}

Task<> Meters::keep_reading() {
  struct Due {
    std::weak_ptr<CommandMeter> meter;
    std::shared_ptr<const Resources> from;
    Reading reading;
  };
  std::vector<Due> batch;
  const auto read_batch = [&] {
    for (Due& due : batch) {
      due.reading = due.from->read(true);
    }
    return true;
  };
  for (Duration rest = kMeterTick; !meters_.empty();) {
    co_await sleep_for(rest);
    const Deadline now = Clock::now();
    for (const auto& entry : meters_) {
      const auto meter = entry.lock();
      if (!is_due(*meter, now)) {
        continue;
      }
      if (auto from = meter->subject.resources()) {
        batch.push_back({entry, std::move(from)});
      } else {
        meter->appetite = {0, 0};  // A paused VM.
      }
    }
    if (!batch.empty()) {
      co_await readers_.run(read_batch);
    }
    for (Due& due : std::exchange(batch, {})) {
      if (const auto meter = due.meter.lock()) {
        take(*meter, std::move(due.from), due.reading);
      }
    }
    on_change();
    // However many there are, reading takes at most a quarter of a core.
    rest = std::clamp<Duration>(3 * (Clock::now() - now), kMeterTick, 500ms);
  }
  is_reading_ = false;
}

}  // namespace dsec
