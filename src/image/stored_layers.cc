#include "image/stored_layers.h"

#include <algorithm>
#include <set>

#include "base/crypto.h"
#include "base/parallel.h"
#include "image/layer_file.h"
#include "image/layer_index.h"
#include "image/reference.h"
#include "os/file.h"

namespace dsec::image {
namespace {

constexpr int kAttempts = 3;

// A store that answers, and has the wrong thing.
template <class... Parts>
Failure damaged(const Layer& layer, const Parts&... how) {
  return Failure(Error{Code::store_unavailable,
                       cat("layer ", layer.digest, " in the store ", how...,
                           "; import its image again to repair it"),
                       Executed::no, EBADMSG});
}

bool is_damage(const Error& error) { return error.os_error == EBADMSG; }

std::string mark_key(const Layer& layer) { return layer_stem(layer.digest) + ".damaged"; }

// By listing, since a file system may go on showing a file that another node has deleted.
Result<> check_listed(ObjectStore& store, const Layer& layer,
                      const std::vector<std::string>& keys) {
  if (std::ranges::count(keys, data_key(layer)) + std::ranges::count(keys, index_key(layer)) < 2) {
    return damaged(layer, "is missing");
  }
  const auto status = store.status(data_key(layer));
  if (!status) {
    return status.error().code == Code::not_found ? damaged(layer, "is missing")
                                                  : Failure(status.error());
  }
  if (status->size != layer.size_bytes) {
    return damaged(layer, "has ", status->size, " bytes, not ", layer.size_bytes);
  }
  return {};
}

Result<> check_one(ObjectStore& store, const Layer& layer) {
  DSEC_TRY(keys, store.list(layer_stem(layer.digest)));
  return check_listed(store, layer, keys);
}

class StoredBytes : public LayerBytes {
 public:
  StoredBytes(ObjectStore& store, Layer layer) : store_(store), layer_(std::move(layer)) {}

  Result<> load_index() {
    uint64_t stored_bytes = 0;
    DSEC_TRY(bytes, fetch_index(store_, layer_, stored_bytes));
    index_bytes_ = std::move(bytes);
    DSEC_TRY(index, LayerIndex::check(index_bytes_, layer_));
    index_ = std::move(index);
    return {};
  }

  Result<> read(uint64_t offset, std::span<char> buffer) override {
    if (offset > layer_.size_bytes || buffer.size() > layer_.size_bytes - offset) {
      return damaged(layer_, "points beyond its end");
    }
    const uint64_t first = offset / kChunkBytes;
    const uint64_t end = chunks_in(offset + buffer.size());
    chunks_.clear();
    uint64_t next = first;
    for (; next < end && !index_.carried(next).empty(); ++next) {
      chunks_ += index_.carried(next);
    }
    if (next < end) {
      DSEC_CHECK(read_chunks(first, end));
    }
    chunks_.copy(buffer.data(), buffer.size(), offset - first * kChunkBytes);
    return {};
  }

  Result<> read_chunks(uint64_t first, uint64_t end) {
    for (int attempt = 1;; ++attempt) {
      auto done = try_chunks(first, end);
      if (done || attempt == kAttempts) {
        if (!done && is_damage(done.error())) {
          mark_damaged(store_, layer_);
        }
        return done;
      }
      reader_.reset();
      std::this_thread::sleep_for(attempt * 100ms);
    }
  }

 private:
  Result<> try_chunks(uint64_t first, uint64_t end) {
    if (!reader_) {
      DSEC_TRY(opened, store_.open_reader(data_key(layer_)).map_error(missing()));
      reader_ = std::move(opened);
    }
    const uint64_t start = first * kChunkBytes;
    chunks_.resize(std::min(end * kChunkBytes, layer_.size_bytes) - start);
    DSEC_TRY(count, reader_->read(start, chunks_).map_error(missing()));
    if (count < chunks_.size()) {
      return damaged(layer_, "is truncated");
    }
    for (uint64_t chunk = first; chunk < end; ++chunk) {
      const uint64_t within = (chunk - first) * kChunkBytes;
      if (!index_.matches(chunk, std::string_view(chunks_).substr(within, kChunkBytes))) {
        return damaged(layer_, "is corrupt at byte ", start + within);
      }
    }
    return {};
  }

  std::function<Error(Error)> missing() const {
    return [this](Error error) {
      return error.code == Code::not_found ? damaged(layer_, "is missing").value() : error;
    };
  }

  ObjectStore& store_;
  Layer layer_;
  std::string index_bytes_;
  LayerIndex index_;
  std::unique_ptr<ObjectReader> reader_;
  std::string chunks_;
};

Result<> verify_one(ObjectStore& store, const Layer& layer, Meter& meter) {
  DSEC_CHECK(check_one(store, layer));
  StoredBytes bytes(store, layer);
  DSEC_CHECK(bytes.load_index());
  constexpr uint64_t kStep = 8 * kMiB / kChunkBytes;
  const uint64_t count = chunks_in(layer.size_bytes);
  for (uint64_t first = 0; first < count; first += kStep) {
    DSEC_CHECK(bytes.read_chunks(first, std::min(first + kStep, count)));
    DSEC_CHECK(meter.reach(std::min((first + kStep) * kChunkBytes, layer.size_bytes)));
  }
  return {};
}

}  // namespace

std::string layer_stem(std::string_view digest) {
  return cat(kLayersPrefix, hex_of(digest).substr(0, 2), '/', hex_of(digest));
}

std::string data_key(const Layer& layer) { return layer_stem(layer.digest) + ".erofs"; }
std::string prefetch_key(const Layer& layer) { return layer_stem(layer.digest) + ".prefetch"; }

// A later dsec may index the same layer in another way.
std::string index_key(const Layer& layer) {
  return cat(layer_stem(layer.digest), '.', hex_of(layer.index_digest).substr(0, 16), ".index");
}

std::vector<Layer> distinct(const std::vector<Layer>& layers) {
  std::vector<Layer> first;
  for (const Layer& layer : layers) {
    if (std::ranges::find(first, layer.digest, &Layer::digest) == first.end()) {
      first.push_back(layer);
    }
  }
  return first;
}

Result<> check_present(ObjectStore& store, const std::vector<Layer>& layers) {
  return in_parallel(layers.size(), kParallelRequests,
                     [&](size_t index) { return check_one(store, layers[index]); });
}

void mark_damaged(ObjectStore& store, const Layer& layer) {
  // Only beside its file, so that nothing is written under a mount that has gone.
  const auto keys = store.list(layer_stem(layer.digest));
  if (keys && std::ranges::count(*keys, data_key(layer)) > 0 &&
      std::ranges::count(*keys, mark_key(layer)) == 0) {
    std::ignore = store.put(mark_key(layer), "");
  }
}

Result<> upload_layers(ObjectStore& store, const std::vector<Layer>& layers, int scratch,
                       bool again, Meter& meter) {
  std::vector<Layer> wanted;
  std::set<std::string> marked;
  std::mutex mutex;
  const std::vector<Layer> all = distinct(layers);
  DSEC_CHECK(in_parallel(all.size(), kParallelRequests, [&](size_t index) -> Result<> {
    DSEC_TRY(keys, store.list(layer_stem(all[index].digest)));
    auto present = check_listed(store, all[index], keys);
    const bool is_marked = std::ranges::count(keys, mark_key(all[index])) > 0;
    const bool have_it = faccessat(scratch, layer_file_name(all[index]).c_str(), F_OK, 0) == 0;
    if (!have_it || (present ? !again && !is_marked : !is_damage(present.error()))) {
      return present;
    }
    const std::lock_guard lock(mutex);
    wanted.push_back(all[index]);
    if (is_marked) {
      marked.insert(all[index].digest);
    }
    return {};
  }));

  uint64_t total = 0;
  for (const Layer& layer : wanted) {
    total += layer.size_bytes;
  }
  meter.begin("saving", total);
  const UploadProgress progress = [&](uint64_t more) { return meter.advance(more); };
  for (const Layer& layer : wanted) {
    DSEC_TRY(file, open_at(scratch, layer_file_name(layer), O_RDONLY));
    DSEC_CHECK(store.put_file(data_key(layer), file.get(), progress));
    DSEC_TRY(index, read_file(scratch, index_file_name(layer), largest_index(layer)));
    DSEC_CHECK(store.put(index_key(layer), index));
    DSEC_CHECK(marked.contains(layer.digest) ? store.remove(mark_key(layer)) : ok());
  }
  return {};
}

Result<std::string> fetch_index(ObjectStore& store, const Layer& layer, uint64_t& stored_bytes) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto stored = store.get(index_key(layer), largest_index(layer));
    if (!stored && stored.error().code == Code::store_unavailable) {
      return Failure(stored.error());
    }
    stored_bytes += stored ? stored->size() : 0;
    auto index = stored.and_then([&](const auto& bytes) { return decompress_index(bytes, layer); });
    if (index && "sha256:" + sha256_hex(*index) == layer.index_digest) {
      return index;
    }
  }
  mark_damaged(store, layer);
  return damaged(layer, "has a missing or corrupt index");
}

Result<std::unique_ptr<LayerBytes>> open_stored(ObjectStore& store, const Layer& layer) {
  auto bytes = std::make_unique<StoredBytes>(store, layer);
  DSEC_CHECK(bytes->load_index());
  return bytes;
}

Result<std::vector<std::string>> verify_layers(ObjectStore& store, const std::vector<Layer>& layers,
                                               Meter& meter) {
  std::vector<std::string> problems;
  const std::vector<Layer> all = distinct(layers);
  for (size_t index = 0; index < all.size(); ++index) {
    meter.begin(cat("layer ", index + 1, " of ", all.size()), all[index].size_bytes);
    const auto whole = verify_one(store, all[index], meter);
    if (!whole && !is_damage(whole.error())) {
      return Failure(whole.error());
    }
    if (!whole) {
      problems.push_back(whole.error().message);
    }
  }
  return problems;
}

}  // namespace dsec::image
