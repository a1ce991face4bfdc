#include "cache/origin.h"

#include "image/stored_layers.h"

namespace dsec::cache {

// Closing a file may wait for the store, so readers always end outside the lock.

Result<> Origin::configure(const Configure& settings) {
  const StoreAddress address{settings.location,     settings.endpoint,   settings.region,
                             settings.ca_file,      settings.access_key, settings.secret_key,
                             settings.session_token};
  DSEC_TRY(opened, ObjectStore::open(address, settings.node_id));
  const std::lock_guard lock(mutex_);
  store_ = std::move(opened);
  return {};
}

std::shared_ptr<ObjectStore> Origin::store() const {
  const std::lock_guard lock(mutex_);
  return store_;
}

Result<std::shared_ptr<Origin::Reader>> Origin::reader_of(const Layer& layer) {
  auto reader = std::make_shared<Reader>();
  {
    const std::lock_guard lock(mutex_);
    const auto found = readers_.find(layer.digest);
    if (found != readers_.end() && found->second->store == store_ && found->second->trusted) {
      return found->second;
    }
    reader->store = store_;
  }
  DSEC_TRY(object, reader->store->open_reader(image::data_key(layer)));
  reader->object = std::move(object);
  reader->used_at = Clock::now();
  std::shared_ptr<Reader> replaced;
  const std::lock_guard lock(mutex_);
  replaced = std::exchange(readers_[layer.digest], reader);
  return reader;
}

Result<size_t> Origin::read(const Layer& layer, uint64_t offset, std::span<char> buffer) {
  DSEC_TRY(reader, reader_of(layer));
  reader->used_at = Clock::now();
  ++fetches_;
  auto count = reader->object->read(offset, buffer);
  fetched_bytes_ += count.value_or(0);
  if (count != buffer.size()) {
    reopen(layer);
  }
  return count;
}

Result<std::string> Origin::read_index(const Layer& layer) {
  uint64_t stored_bytes = 0;
  auto index = image::fetch_index(*store(), layer, stored_bytes);
  ++fetches_;
  fetched_bytes_ += stored_bytes;
  return index;
}

void Origin::reopen(const Layer& layer) {
  decltype(readers_)::node_type closed;
  const std::lock_guard lock(mutex_);
  closed = readers_.extract(layer.digest);
}

void Origin::distrust(const Layer& layer) {
  const std::lock_guard lock(mutex_);
  if (const auto found = readers_.find(layer.digest); found != readers_.end()) {
    found->second->trusted = false;
  }
}

void Origin::close_idle() {
  std::vector<std::shared_ptr<Reader>> closed;
  const std::lock_guard lock(mutex_);
  std::erase_if(readers_, [&](const auto& entry) {
    const bool idle = entry.second->used_at.load() + 5s < Clock::now();
    if (idle) {
      closed.push_back(entry.second);
    }
    return idle;
  });
}

}  // namespace dsec::cache
