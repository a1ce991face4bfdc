#include "cluster/mirror.h"

#include "agent/protocol/wire.h"
#include "base/log.h"
#include "os/file.h"

namespace dsec::cluster {
namespace {

struct SavedEntry {
  std::string key;
  std::string value;
  uint64_t revision = 0;
  DSEC_WIRE(key, value, revision)
};

struct SavedMirror {
  uint64_t protocol = kProtocol;
  std::vector<SavedEntry> entries;
  DSEC_WIRE(protocol, entries)
};

}  // namespace

Mirror::Mirror(Etcd& etcd, std::string path) : etcd_(etcd), path_(std::move(path)) {
  SavedMirror saved;
  if (wire::decode_fields(read_file(AT_FDCWD, path_, 64 * kMiB).value_or(""), saved) &&
      saved.protocol == kProtocol) {
    for (const SavedEntry& entry : saved.entries) {
      entries_[entry.key] = {entry.key, entry.value, static_cast<int64_t>(entry.revision)};
    }
  }
}

int64_t Mirror::revision_of(std::string_view key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? 0 : found->second.revision;
}

void Mirror::changed() {
  on_change_();
  advanced_.set();
  is_unsaved_ = true;
  if (!std::exchange(is_saving_, true)) {
    spawn(save());
  }
}

Task<> Mirror::save() {
  while (std::exchange(is_unsaved_, false)) {
    SavedMirror saved;
    for (const auto& [key, entry] : entries_) {
      saved.entries.push_back(
          {key, entry.value.value_or(""), static_cast<uint64_t>(entry.revision)});
    }
    const auto write = [&] {
      return replace_file(AT_FDCWD, path_, wire::encode_fields(saved), 0600);
    };
    if (const auto written = co_await writer_.run(write); !written) {
      log_warning("the copy of etcd's keys was not saved: ", written.error().message);
    }
  }
  is_saving_ = false;
}

Task<Result<>> Mirror::reload() {
  const int64_t before = revision_;
  auto listing = co_await etcd_.list(std::string(kMirrored));
  if (!listing) {
    outage_ = listing.error();
    co_return Failure(listing.error());
  }
  outage_.reset();
  // The watch may have overtaken it. If nothing has, a lower revision is of an etcd that was
  // restored.
  if (listing->revision >= revision_ || revision_ == before) {
    entries_.clear();
    for (EtcdEntry& entry : listing->entries) {
      entries_[entry.key] = entry;
    }
    revision_ = listing->revision;
    changed();
  }
  co_return ok();
}

void Mirror::apply(const std::vector<EtcdEntry>& changes) {
  const int64_t before = revision_;
  for (const EtcdEntry& change : changes) {
    if (change.revision <= before) {
      continue;
    }
    revision_ = change.revision;
    if (change.value) {
      entries_[change.key] = change;
    } else {
      entries_.erase(change.key);
    }
  }
  if (revision_ != before) {
    changed();
  }
}

Task<Result<>> Mirror::until(int64_t revision) {
  for (const Deadline deadline = after(200ms); revision_ < revision;) {
    advanced_.clear();
    if (!co_await advanced_.wait(deadline)) {
      co_return co_await reload();
    }
  }
  co_return ok();
}

Task<Result<>> Mirror::catch_up(std::string key) {
  if (outage_) {
    co_return Failure(*outage_);
  }
  DSEC_CO_TRY(latest, co_await etcd_.get(key));
  co_return co_await until(latest.revision);
}

// A watch whose member has silently gone would wait for ever, so each lasts a minute.
Task<> Mirror::follow() {
  const Etcd::ChangeSink sink = [this](const std::vector<EtcdEntry>& changes) { apply(changes); };
  for (bool is_current = revision_ != 0; true;) {
    if (!is_current) {
      is_current = (co_await reload()).has_value();
    }
    if (is_current) {
      is_current =
          (co_await etcd_.watch(std::string(kMirrored), revision_, after(1min), sink)).has_value();
    }
    co_await sleep_for(is_current ? 0ms : 200ms);
  }
}

}  // namespace dsec::cluster
