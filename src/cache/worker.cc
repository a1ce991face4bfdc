#include "cache/worker.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "cache/fuse_files.h"
#include "cache/warming.h"
#include "image/holds.h"
#include "image/stored_layers.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::cache {
namespace {

std::vector<Layer> layers_named(const std::vector<LayerName>& names) {
  std::vector<Layer> layers;
  layers.reserve(names.size());
  for (const LayerName& name : names) {
    layers.push_back({name.digest, name.size_bytes, name.index_digest});
  }
  return layers;
}

bool is_alive(uint32_t pid) {
  static const Fd proc = open_directory(AT_FDCWD, "/proc").value_or(Fd());
  return start_time_of(proc.get(), static_cast<pid_t>(pid)).has_value();
}

void repeat(Duration pause, std::function<void()> job) {
  std::thread([pause, job = std::move(job)] {
    while (true) {
      std::this_thread::sleep_for(pause);
      job();
    }
  }).detach();
}

class Worker {
 public:
  Worker(const Inheritance& inheritance, std::unique_ptr<Shelf> shelf)
      : inheritance_(inheritance),
        shelf_(std::move(shelf)),
        trouble_(inheritance.pulse, is_alive) {}

  Result<> apply(const Configure& settings) {
    const std::lock_guard lock(configuring_);
    if (!location_.empty() && settings.location != location_) {
      return fail(Code::invalid_request, "this state directory is still reading from the store ",
                  quote(location_), "; run \"dsec down\" before you change --store");
    }
    DSEC_CHECK(origin_.configure(settings));
    if (location_.empty()) {
      location_ = settings.location;
      node_id_ = settings.node_id;
    }
    shelf_->set_size(settings.policy.size_bytes);
    fetcher_.configure(settings.policy);
    prefetch_ = settings.policy.prefetch;
    const std::string bytes = wire::encode_fields(settings);
    DSEC_SYS(pwrite(inheritance_.settings, bytes.data(), bytes.size(), 0), "keep the settings");
    DSEC_SYS(ftruncate(inheritance_.settings, static_cast<off_t>(bytes.size())),
             "cut the settings");
    return {};
  }

  [[noreturn]] void run() {
    const unsigned readers = std::clamp(std::thread::hardware_concurrency(), 4U, 32U);
    for (unsigned count = 0; count < readers; ++count) {
      std::thread([this] {
        files_.serve();
        log_warning("the FUSE connection was aborted");
        _exit(0);
      }).detach();
    }
    // Apart, since the last two can get stuck in the store.
    repeat(100ms, [this] { fetcher_.expire(); });
    repeat(10s, [this] {
      shelf_->unload_idle();
      trouble_.forget_before(Clock::now() - 7 * 24h);
    });
    repeat(1s, [this] { origin_.close_idle(); });
    repeat(250ms, [this] { prefetcher_.save(false); });
    // The server bounds how many requests it has under way.
    while (true) {
      Fd connection(accept4(inheritance_.listener, nullptr, nullptr, SOCK_CLOEXEC));
      if (!connection) {
        std::this_thread::sleep_for(10ms);
        continue;
      }
      std::thread([this, connection = std::move(connection)] {
        if (const auto done = serve(connection.get()); !done) {
          std::ignore = protocol::report(connection.get(), done);
        }
      }).detach();
    }
  }

 private:
  Result<> serve(int socket) {
    DSEC_TRY(envelope, protocol::receive_envelope(socket, after(10s)));
    const wire::Frame& frame = envelope.frame;
    const auto send = [&](const auto& answer) { return send_packet(socket, wire::encode(answer)); };
    if (const auto ask = wire::decode<Ask>(frame)) {
      return send(trouble_.answer(*ask, Clock::now()));
    }
    if (const auto request = wire::decode<Open>(frame)) {
      DSEC_CHECK(open(layers_named(request->layers)));
      return send(protocol::Done{});
    }
    if (const auto warm = wire::decode<Warm>(frame)) {
      const Warming warming{*shelf_, origin_, fetcher_};
      return warming.run(layers_named(warm->layers), warm->all, send).and_then(send);
    }
    if (const auto request = wire::decode<Tidy>(frame)) {
      return send(tidy(*request));
    }
    if (const auto describe = wire::decode<Describe>(frame)) {
      return send(status(describe->layers));
    }
    if (const auto settings = wire::decode<Configure>(frame)) {
      DSEC_CHECK(apply(*settings));
      return send_packet(socket, wire::encode(Ready{inheritance_.instance}),
                         inheritance_.ready_fds);
    }
    return fail(Code::unsupported, "the cache process is from an older dsec; run \"dsec down\"");
  }

  // Each layer's index and its prefetch list are fetched side by side.
  Result<> open(const std::vector<Layer>& layers) {
    return in_parallel(layers.size(), image::kParallelRequests, [&](size_t index) -> Result<> {
      const Layer& name = layers[index];
      const bool cold = prefetch_ && !shelf_->is_open(id_of(name.digest));
      Result<PrefetchList> list = Failure(Error{});
      std::jthread listing;
      if (cold) {
        listing = std::jthread([&] { list = read_prefetch_list(*origin_.store(), name); });
      }
      DSEC_TRY(layer, shelf_->obtain(name, [&] { return origin_.read_index(name); }));
      shelf_->expect_open(layer->id);
      listing = {};
      if (list) {
        prefetcher_.begin_cold_start(layer, std::move(*list));
      }
      return {};
    });
  }

  // An empty mount point lists no holds either.
  bool remove_holds() {
    const auto store = origin_.store();
    return image::Holds(*store, node_id_, "").tidy() &&
           store->status(std::string(image::kStoreIdKey));
  }

  Status tidy(const Tidy& request) {
    prefetcher_.save(true);
    const bool holds_stay = request.let_go && !remove_holds();
    std::optional<std::set<LayerId>> stored;
    if (const auto keys = request.drop_removed
                              ? origin_.store()->list(std::string(image::kLayersPrefix))
                              : Failure(Error{})) {
      stored.emplace();
      for (const std::string& key : *keys) {
        if (key.ends_with(".erofs")) {
          stored->insert(id_of("sha256:" + key.substr(key.rfind('/') + 1)));
        }
      }
    }
    const uint64_t freed = shelf_->drop(
        [&](LayerId layer) { return request.empty || (stored && !stored->contains(layer)); });
    Status answer = status({});
    answer.freed_bytes = freed;
    answer.holds_stay = holds_stay;
    return answer;
  }

  Status status(const std::vector<LayerId>& layers) const {
    Status answer{shelf_->size(),          shelf_->used_bytes(), files_.read_bytes(),
                  origin_.fetched_bytes(), origin_.fetches(),    files_.failed_reads()};
    for (const LayerId layer : layers) {
      answer.cached_bytes.push_back(shelf_->used_bytes(layer));
    }
    return answer;
  }

  const Inheritance& inheritance_;
  std::mutex configuring_;
  std::string location_;
  std::string node_id_;
  std::atomic<bool> prefetch_ = true;
  std::unique_ptr<Shelf> shelf_;
  Origin origin_;
  TroubleLog trouble_;
  Fetcher fetcher_{*shelf_, origin_, trouble_};
  Prefetcher prefetcher_{*shelf_, origin_, fetcher_};
  FuseFiles files_{inheritance_.fuse_device, *shelf_, fetcher_, prefetcher_, trouble_};
};

}  // namespace

Result<> run_worker(const Inheritance& inheritance) {
  DSEC_TRY(folder, ensure_directory(inheritance.folder, "layers-1", 0700));
  DSEC_TRY(shelf, Shelf::open(std::move(folder), inheritance.open_counts));
  DSEC_SYS(lseek(inheritance.settings, 0, SEEK_SET), "rewind the settings");
  DSEC_TRY(bytes, read_all(inheritance.settings, kLargestPacket));
  Configure settings;
  wire::decode_fields(bytes, settings);
  Worker worker(inheritance, std::move(shelf));
  DSEC_CHECK(worker.apply(settings));
  worker.run();
}

}  // namespace dsec::cache
