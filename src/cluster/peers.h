// Requests to other nodes, over connections on which both ends have shown the cluster's secret.
#pragma once

#include "cluster/errand.h"
#include "cluster/json_reading.h"
#include "cluster/membership.h"
#include "http/server.h"

namespace dsec::cluster {

constexpr std::string_view kPeerHeader = "Dsec-Peer";

// A failure to reach a node is node_unavailable. A wait ends once the node is lost, or has answered
// nothing else for as long as a lease lasts.
class Peers {
 public:
  using ReportSink = std::function<void(NodeId, NodeLoad)>;

  Peers(Membership& membership, std::string secret, std::shared_ptr<http::Tls> tls,
        Duration patience)
      : membership_(membership),
        secret_(std::move(secret)),
        tls_(std::move(tls)),
        patience_(patience) {}

  // What this node sends to itself goes straight to these.
  void serve_with(http::Handlers handlers) { handlers_ = std::move(handlers); }
  const http::Handlers& handlers() const { return handlers_; }
  void report_to(ReportSink sink) { reports_ = std::move(sink); }

  // The errand in a request's header, if a node of this cluster wrote it.
  Result<Errand> authenticate(std::string_view header) const;
  std::string prove(std::string_view challenge) const {
    return proof_by(membership_.self(), challenge);
  }

  Task<Result<http::Reply>> call(NodeId id, http::Message message, const Errand& errand,
                                 const Abandoned& abandoned);
  // Passes the request on to be carried out there, and streams both ways.
  Task<Result<>> relay(NodeId id, http::Exchange& exchange);
  // Gives the sink the body of a successful answer, in pieces.
  using PieceSink = std::function<Task<Result<>>(std::string_view)>;
  Task<Result<>> stream(NodeId id, http::Message message, const PieceSink& sink);

  // Calls one of the routes under /peer, with wire forms both ways.
  template <class Answer>
  Task<Result<Answer>> ask(NodeId id, std::string_view route, std::string request,
                           Duration patience = 1min) {
    DSEC_CO_TRY(bytes, co_await ask_bytes(id, route, std::move(request), patience));
    Answer answer;
    if (!wire::decode_fields(bytes, answer)) {
      co_return fail(Code::node_unavailable, "a node's answer makes no sense");
    }
    co_return answer;
  }

  // Asks for its load, and reports it. Nothing if it does not answer at once.
  Task<std::optional<NodeLoad>> probe(NodeId id);

  // A new link, on which that node has proved itself.
  Task<Result<std::unique_ptr<http::Link>>> greet(NodeId id, std::string url, Deadline deadline);

 private:
  struct Contact {
    std::string url;
    std::vector<std::unique_ptr<http::Link>> idle;
    Deadline heard_at;
    Deadline failing_since = kNever;
    bool hangs = false;  // Its last probe was neither answered nor refused.
    std::shared_ptr<Event> probing;
    std::optional<NodeLoad> load;

    void note_answer();
  };

  std::string proof_by(NodeId id, std::string_view challenge) const;
  std::string token_for(NodeId from, NodeId to) const;
  void sign(http::Message& message, NodeId to, Errand errand) const;
  Task<Result<std::unique_ptr<http::Link>>> connect(NodeId id, bool even_if_hanging = false);
  void keep(NodeId id, std::unique_ptr<http::Link> link);
  Result<> still_there(NodeId id);
  Failure unavailable(NodeId id, Error error);
  Task<Result<http::Reply>> exchange(NodeId id, const http::Message& message,
                                     const http::Patience& patience, bool is_probe);
  Task<Result<std::string>> ask_bytes(NodeId id, std::string_view route, std::string request,
                                      Duration patience);
  void start_probe(NodeId id);
  Task<> run_probe(NodeId id);

  Membership& membership_;
  std::string secret_;
  std::shared_ptr<http::Tls> tls_;
  Duration patience_;
  http::Handlers handlers_;
  ReportSink reports_;
  std::map<NodeId, Contact> contacts_;
};

}  // namespace dsec::cluster
