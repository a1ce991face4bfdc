#include "network/gateway/recorder.h"

#include <sys/statvfs.h>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "network/formats/web_heads.h"
#include "os/file.h"

namespace dsec::network {
namespace {

constexpr size_t kReplayPiece = 512 * kKiB;
// Another node may be recording the same request. An answer that comes within this time waits to
// learn which was first; a slower one is passed on as it comes, before its client gives up.
constexpr Duration kSettlingTime = 2s;
// How long the end of an answer waits for the store. pip gives up after 15 s.
constexpr Duration kKeepingTime = 10s;
// What an answer counts for besides its body.
constexpr uint64_t kAnswerOverhead = 16 * kKiB;

// It covers all that the server is told, so no sandbox can have its own answer kept for others.
std::string key_of(const RecordedRequest& request) {
  std::string parts;
  wire::put(parts, request.outgoing.method);
  wire::put(parts, request.url);
  wire::put(parts, request.outgoing.length ? sha256_hex(request.body) : "");
  wire::put(parts, request.secret_headers);
  for (const auto& [name, value] : request.outgoing.headers) {
    wire::put(parts, name);
    wire::put(parts, value);
  }
  return sha256_hex(parts);
}

// Not what may say more about the moment or the asker, as a 403 from a rate limit does.
bool is_worth_keeping(unsigned status, const Outgoing& request) {
  const bool is_about_secret = !request.credentials.empty() && status == 401;
  return status < 500 && status != 403 && status != 408 && status != 429 && !is_about_secret;
}

Error blame_recording(const Error& error) {
  return {Code::network_unavailable, "its recording: " + error.message};
}

Task<Result<>> begin_recorded(const Recorded& answer, std::optional<uint64_t> length, bool is_head,
                              Reply& reply) {
  http::Fields headers;
  for (size_t index = 0; index < answer.headers.size(); index += 2) {
    headers.emplace_back(answer.headers[index], answer.headers[index + 1]);
  }
  co_return co_await reply.begin(answer.status, headers, is_head ? std::nullopt : length);
}

}  // namespace

struct Recorder::Fetch {
  Recorded answer;  // Its status is zero until the head has come, and its size grows.
  std::optional<uint64_t> length;
  Fd file;
  std::optional<Recorded> kept;
  std::optional<Result<>> outcome;
  bool is_downloaded = false;
  bool is_whole = true;
  Deadline release_at = kNever;
  Deadline settled = after(kSettlingTime);
  Event changed;
  std::shared_ptr<Tether> tether = std::make_shared<Tether>();
  std::weak_ptr<Link> link;  // Whose rules and limits it is under.
  unsigned waiters = 0;

  // Fails once the reply's client has gone.
  Task<Result<>> await_change(const Reply& reply, Deadline latest = kNever) {
    const bool has_changed = co_await changed.wait(std::min(latest, after(1s)));
    if (!has_changed && reply.client().has_peer_left()) {
      co_return fail(Code::not_found, "its client has gone");
    }
    co_return ok();
  }

  void announce() {
    changed.set();
    changed.clear();
  }
};

Result<> Recorder::configure(const Configure& settings) {
  const StoreAddress address{settings.location,     settings.endpoint,   settings.region,
                             settings.ca_file,      settings.access_key, settings.secret_key,
                             settings.session_token};
  DSEC_TRY(store, ObjectStore::open(address, settings.writer));
  store_ = std::move(store);
  disk_reserve_bytes_ = settings.disk_reserve_bytes;
  max_recorded_bytes_ = settings.max_recorded_bytes;
  return {};
}

Task<Result<std::optional<Recorded>>> Recorder::find(std::string recording, std::string key) {
  const auto look = [&, store = store_] { return find_recorded(*store, recording, key); };
  auto found = co_await readers_.run(look);
  co_return found.map_error(blame_recording);
}

Task<Result<>> Recorder::answer(LinkPtr link, RecordedRequest request, Reply& reply) {
  make_repeatable(request.outgoing.headers);
  const std::string key = key_of(request);
  const std::string recording = request.recording;
  const bool is_head = request.outgoing.method == "HEAD";
  DSEC_CO_TRY(found, co_await find(recording, key));
  if (found) {
    co_return co_await replay(recording, *found, is_head, reply);
  }
  if (request.replay_only) {
    co_return fail(Code::forbidden, request.outgoing.method, ' ', quote(request.url),
                   " is not in recording ", quote(recording));
  }
  while (true) {
    const auto under_way = fetches_.find(cat(recording, '/', key));
    const bool can_join = under_way != fetches_.end() && !under_way->second->tether->is_cut;
    const FetchPtr fetch = can_join ? under_way->second : begin_fetch(link, request, key);
    const auto joined = co_await join(fetch, recording, is_head, reply);
    const bool met_limit = !joined && (joined.error().code == Code::too_large ||
                                       joined.error().code == Code::forbidden);
    if (!met_limit || fetch->link.lock() == link) {
      co_return joined;
    }
    if (reply.has_begun()) {
      co_return fail(Code::network_unavailable, "a fetch that it shared met another's limit");
    }
  }
}

Recorder::FetchPtr Recorder::begin_fetch(const LinkPtr& link, const RecordedRequest& request,
                                         const std::string& key) {
  // The last close of a large file takes long.
  const auto free = [this](Fetch* fetch) {
    writers_.submit([number = fetch->file.release()] { const Fd closing(number); });
    delete fetch;
  };
  const FetchPtr fetch(new Fetch{.link = link}, free);
  fetches_[cat(request.recording, '/', key)] = fetch;
  spawn(fetch_once(link, request, key, fetch));
  return fetch;
}

// A fetch that nobody waits for is cut, so that the next to ask does not join a stalled one.
Task<Result<>> Recorder::join(FetchPtr fetch, std::string recording, bool is_head, Reply& reply) {
  ++fetch->waiters;
  const ScopeExit leave([&] {
    if (--fetch->waiters == 0) {
      fetch->tether->cut();
    }
  });
  while (!fetch->outcome && (fetch->answer.status == 0 || Clock::now() < fetch->settled)) {
    const Deadline latest = Clock::now() < fetch->settled ? fetch->settled : kNever;
    DSEC_CO_CHECK(co_await fetch->await_change(reply, latest));
  }
  if (fetch->kept) {
    co_return co_await replay(recording, *fetch->kept, is_head, reply);
  }
  DSEC_CO_CHECK(fetch->outcome.value_or(ok()));
  co_return co_await follow(fetch, is_head, reply);
}

// The last piece is checked before it goes, so a damaged body never arrives whole.
Task<Result<>> Recorder::replay(const std::string& recording, Recorded answer, bool is_head,
                                Reply& reply) {
  const auto store = store_;
  std::unique_ptr<ObjectReader> reader;
  Sha256 hash;
  std::string piece;
  uint64_t offset = 0;
  const size_t most = reply.client().fair_share(kReplayPiece);
  const auto read_piece = [&]() -> Result<> {
    if (!reader) {
      DSEC_TRY(opened, open_recorded_body(*store, recording, answer));
      reader = std::move(opened);
    }
    piece.resize(std::min<uint64_t>(answer.size - offset, most));
    DSEC_TRY(count, reader->read(offset, piece));
    hash.update(piece);
    offset += piece.size();
    if (count < piece.size() || (offset == answer.size && hash.finish() != answer.digest)) {
      return fail(Code::store_unavailable, "the body for ", quote(answer.request), " is damaged");
    }
    return {};
  };
  do {
    if (answer.size > 0) {
      const auto read = co_await readers_.run(read_piece);
      DSEC_CO_CHECK(read.map_error(blame_recording));
    }
    if (!reply.has_begun()) {
      DSEC_CO_CHECK(co_await begin_recorded(answer, answer.size, is_head, reply));
    }
    DSEC_CO_CHECK(co_await reply.add(piece));
  } while (offset < answer.size);
  co_return ok();
}

Task<Result<>> Recorder::follow(FetchPtr fetch, bool is_head, Reply& reply) {
  DSEC_CO_CHECK(co_await begin_recorded(fetch->answer, fetch->length, is_head, reply));
  std::string piece;
  for (uint64_t offset = 0; !fetch->is_downloaded || offset < fetch->answer.size;) {
    DSEC_CO_CHECK(fetch->outcome.value_or(ok()));
    // The last byte waits for the store, so that a failure to keep the answer is the command's too.
    const bool is_due = fetch->outcome || Clock::now() >= fetch->release_at;
    const bool is_whole = fetch->length == fetch->answer.size && fetch->answer.size > 0;
    const uint64_t ready = fetch->answer.size - (is_whole && !is_due ? 1 : 0);
    if (offset == ready) {
      DSEC_CO_CHECK(co_await fetch->await_change(reply));
      continue;
    }
    piece.resize(std::min<uint64_t>(ready - offset, reply.client().fair_share(kReplayPiece)));
    const auto read_piece = [&] {
      return pread(fetch->file.get(), piece.data(), piece.size(), static_cast<off_t>(offset));
    };
    if (co_await readers_.run(read_piece) != std::ssize(piece)) {
      co_return fail(Code::network_unavailable, "the node's disk cannot be read");
    }
    offset += piece.size();
    DSEC_CO_CHECK(co_await reply.add(piece));
  }
  while (!fetch->outcome && Clock::now() < fetch->release_at) {
    co_await fetch->changed.wait(fetch->release_at);
  }
  DSEC_CO_CHECK(fetch->outcome.value_or(ok()));
  co_return co_await reply.add({});
}

// It goes on if its sandbox leaves, since others may be waiting. So it counts as a connection.
Task<> Recorder::fetch_once(LinkPtr link, RecordedRequest request, std::string key,
                            FetchPtr fetch) {
  ++link->open_connections;
  fetch->outcome = co_await record(link, request, key, *fetch);
  --link->open_connections;
  if (const auto found = fetches_.find(cat(request.recording, '/', key));
      found != fetches_.end() && found->second == fetch) {
    fetches_.erase(found);
  }
  fetch->announce();
}

Task<Result<>> Recorder::record(LinkPtr link, RecordedRequest& request, const std::string& key,
                                Fetch& fetch) {
  // An earlier fetch may have ended since the caller looked.
  DSEC_CO_TRY(found, co_await find(request.recording, key));
  if (found) {
    fetch.kept = std::move(found);
    co_return ok();
  }
  DSEC_CO_TRY(file, open_at(folder_, ".", O_TMPFILE | O_RDWR, 0644).map_error(blame_recording));
  fetch.file = std::move(file);
  DSEC_CO_CHECK(co_await download(std::move(link), request, fetch));
  fetch.is_downloaded = true;
  fetch.release_at = after(kKeepingTime);
  fetch.announce();
  if (fetch.is_whole && is_worth_keeping(fetch.answer.status, request.outgoing)) {
    const auto keep = [&, store = store_] {
      return keep_recorded(*store, request.recording, key, fetch.answer, fetch.file.get());
    };
    const auto stored = co_await writers_.run(keep);
    DSEC_CO_TRY(kept, stored.map_error(blame_recording));
    fetch.kept = std::move(kept);
  }
  co_return ok();
}

Task<Result<>> Recorder::download(LinkPtr link, RecordedRequest& request, Fetch& fetch) {
  Outgoing& outgoing = request.outgoing;
  Upstream upstream(dialer_, authority_, link, fetch.tether);
  outgoing.patience = outgoing.method == "GET" ? 1min : 10min;
  fetch.tether->pace = link->bandwidth;
  DSEC_CO_CHECK(co_await upstream.send_head(outgoing));
  DSEC_CO_CHECK(co_await upstream.send_body(outgoing, request.body));
  DSEC_CO_TRY(head, co_await upstream.read_head(outgoing));
  if (outgoing.method == "HEAD" && head.content_length) {
    head.headers.emplace_back("Content-Length", cat(*head.content_length));
  }
  for (const auto& [name, value] : head.headers) {
    fetch.answer.headers.insert(fetch.answer.headers.end(), {name, value});
  }
  fetch.answer.request = cat(outgoing.method, ' ', request.url);
  fetch.answer.status = static_cast<uint16_t>(head.status);
  fetch.length = head.content_length;
  link->recorded_bytes += kAnswerOverhead;

  Sha256 hash;
  std::string_view piece;
  const auto write_piece = [&]() -> Result<> {
    struct statvfs disk{};
    if (fstatvfs(folder_, &disk) == 0 && disk.f_bavail * disk.f_frsize < disk_reserve_bytes_) {
      return fail(Code::no_capacity, "the node's disk is down to its reserve");
    }
    hash.update(piece);
    return write_all(fetch.file.get(), piece);
  };
  do {
    DSEC_CO_TRY(next, co_await upstream.read_body(outgoing));
    piece = next;
    link->recorded_bytes += piece.size();
    if (link->recorded_bytes > max_recorded_bytes_) {
      co_return fail(Code::too_large, "a sandbox may add ", max_recorded_bytes_ / kMiB,
                     " MiB to a recording (network.max_recorded_mb)");
    }
    const auto written = co_await readers_.run(write_piece);
    DSEC_CO_CHECK(written.map_error(blame_recording));
    fetch.answer.size += piece.size();
    fetch.announce();
  } while (!piece.empty());
  fetch.answer.digest = hash.finish();
  fetch.is_whole = !upstream.may_be_cut_short();
  co_return ok();
}

}  // namespace dsec::network
