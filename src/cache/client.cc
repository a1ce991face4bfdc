#include "cache/client.h"

#include "cache/supervisor.h"
#include "os/file.h"
#include "os/process.h"

namespace dsec::cache {
namespace {

// For what needs no store, and for what does.
constexpr Duration kPatience = 30s;
constexpr Duration kStorePatience = 10min;

std::vector<LayerName> names_of(const std::vector<Layer>& layers) {
  std::vector<LayerName> names;
  names.reserve(layers.size());
  for (const Layer& layer : layers) {
    names.push_back({layer.digest, layer.size_bytes, layer.index_digest});
  }
  return names;
}

Error unreachable(const Error& error) {
  return {Code::store_unavailable, "the node's cache process: " + error.message, Executed::no,
          error.os_error};
}

Result<Fd> send_request(int folder, const std::string& request) {
  DSEC_TRY(socket,
           connect_for_packets(cat("/proc/self/fd/", folder, '/', kSocket)).map_error(unreachable));
  DSEC_CHECK(send_packet(socket.get(), request).map_error(unreachable));
  return std::move(socket);
}

template <class Answer>
Result<Answer> receive(int socket, Duration patience, std::vector<Fd>* fds = nullptr) {
  DSEC_TRY(envelope, protocol::receive_envelope(socket, after(patience)).map_error(unreachable));
  if (fds != nullptr) {
    *fds = std::move(envelope.fds);
  }
  return protocol::decode_answer<Answer>(envelope.frame);
}

template <class Answer, class Request>
Result<Answer> call(int folder, const Request& request, Duration patience,
                    std::vector<Fd>* fds = nullptr) {
  DSEC_TRY(socket, send_request(folder, wire::encode(request)));
  return receive<Answer>(socket.get(), patience, fds);
}

Result<> start_process(int folder, const Configure& settings, std::span<const Fd> cgroups) {
  DSEC_TRY(program, open_at(AT_FDCWD, "/proc/self/exe", O_RDONLY));
  DSEC_TRY(mount_namespace, open_at(AT_FDCWD, "/proc/thread-self/ns/mnt", O_RDONLY));
  const char* const argv[] = {"dsec", kProcessArgument.data(), nullptr};
  DSEC_TRY(control, start_daemon({program.get(), argv, environ, mount_namespace.get(), cgroups}));
  DSEC_CHECK(send_packet(control.get(), wire::encode(settings), {folder}));
  return protocol::receive_done(control.get(), after(kPatience));
}

}  // namespace

Client::Client(Fd folder, std::string instance, std::vector<Fd> fds, Mapping pulse)
    : folder_(std::move(folder)),
      instance_(std::move(instance)),
      fds_(std::move(fds)),
      pulse_(std::move(pulse)) {}

Result<std::shared_ptr<Client>> Client::open(const std::string& state_directory,
                                             const Configure& settings,
                                             std::span<const Fd> cgroups) {
  DSEC_TRY(folder, ensure_directory(AT_FDCWD, cat(state_directory, '/', kFolder), 0700));
  std::vector<Fd> fds;
  auto ready = call<Ready>(folder.get(), settings, kPatience, &fds);
  if (!ready && (ready.error().os_error == ENOENT || ready.error().os_error == ECONNREFUSED)) {
    if (const auto started = start_process(folder.get(), settings, cgroups); !started) {
      return fail_within(started.error(), "start the cache process");
    }
    ready = call<Ready>(folder.get(), settings, kPatience, &fds);
  }
  DSEC_CHECK(ready);
  if (fds.size() < kReadyFdCount) {
    return fail(Code::internal, "the cache process sent too few descriptors");
  }
  DSEC_TRY(pulse, Mapping::of(fds[kPulse].get(), sizeof(Pulse), PROT_READ));
  return std::make_shared<Client>(std::move(folder), std::move(ready->instance), std::move(fds),
                                  std::move(pulse));
}

bool Client::is_running(const std::string& state_directory) {
  const auto folder = open_directory(AT_FDCWD, cat(state_directory, '/', kFolder));
  return folder && send_request(folder->get(), wire::encode(Describe{}));
}

bool Client::wind_up(const std::string& state_directory) {
  const auto folder = open_directory(AT_FDCWD, cat(state_directory, '/', kFolder));
  if (!folder) {
    return false;
  }
  const auto status = call<Status>(folder->get(), Tidy{.let_go = true}, 5s);
  return status && !status->holds_stay;
}

bool Client::alive() const { return !wait_for_exit(fds_[kSupervisor].get(), 0s); }

Result<> Client::open_layers(const std::vector<Layer>& layers) const {
  DSEC_CHECK(call<protocol::Done>(folder_.get(), Open{names_of(layers)}, kStorePatience));
  return {};
}

Result<Warmed> Client::warm(const std::vector<Layer>& layers, bool all, image::Meter& meter) const {
  meter.begin("fetching metadata");
  DSEC_TRY(socket, send_request(folder_.get(), wire::encode(Warm{names_of(layers), all})));
  for (bool first = true;; first = false) {
    DSEC_TRY(warmed, receive<Warmed>(socket.get(), kStorePatience));
    if (warmed.final) {
      return warmed;
    }
    if (first) {
      meter.begin("fetching", warmed.wanted_bytes);
    }
    DSEC_CHECK(meter.reach(warmed.fetched_bytes));
  }
}

Result<Trouble> Client::ask(const Ask& request) const {
  return call<Trouble>(folder_.get(), request, kPatience);
}

Result<Status> Client::tidy(const Tidy& request) const {
  return call<Status>(folder_.get(), request, kStorePatience);
}

Result<Status> Client::describe(const std::vector<Layer>& layers) const {
  Describe request;
  for (const Layer& layer : layers) {
    request.layers.push_back(id_of(layer.digest));
  }
  return call<Status>(folder_.get(), request, kPatience);
}

}  // namespace dsec::cache
