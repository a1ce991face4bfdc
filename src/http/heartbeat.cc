#include "http/heartbeat.h"

#include "async/event.h"
#include "base/scope_exit.h"
#include "http/connection.h"

namespace dsec::http {
namespace {

// A client may bound how many interim answers it skips.
constexpr unsigned kMostBeats = 90;

// The connection lives until the event is set.
Task<> beat(Connection& connection, std::shared_ptr<Event> handled, Duration interval) {
  for (unsigned beats = 0; beats < kMostBeats; ++beats) {
    co_await handled->wait(after(interval));
    if (handled->is_set()) {
      break;
    }
    connection.send_interim();
  }
}

Task<Result<>> handle_with_beats(const Handlers& handlers, Exchange& exchange, Duration interval) {
  const auto handled = std::make_shared<Event>();
  const ScopeExit stop([&] { handled->set(); });
  if (auto* connection = dynamic_cast<Connection*>(&exchange)) {
    spawn(beat(*connection, handled, interval));
  }
  co_return co_await handlers.handle(exchange);
}

}  // namespace

Handlers with_heartbeat(Handlers handlers, Duration interval) {
  if (interval == Duration::zero()) {
    return handlers;
  }
  const auto handle = [handlers, interval](Exchange& exchange) {
    return handle_with_beats(handlers, exchange, interval);
  };
  return {handle, std::move(handlers.render_error)};
}

}  // namespace dsec::http
