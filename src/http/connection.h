// One client's connection: its requests in turn, each given to the handler as an Exchange.
#pragma once

#include "async/stream.h"
#include "http/parser.h"
#include "http/seats.h"
#include "http/target.h"

namespace dsec::http {

// What a server's connections share. They keep it alive.
struct Service {
  Handlers handlers;
  Limits limits;
  Seats seats;
  std::shared_ptr<Tls> tls;
};

class Connection final : public Exchange {
 public:
  Connection(std::shared_ptr<Service> service, Fd socket, bool from_loopback);

  Task<> serve();

  const MessageHead& request() const override { return parser_.head(); }
  std::string_view method() const override { return parser_.head().method; }
  const std::vector<std::string>& segments() const override { return target_.segments; }
  const Fields& query() const override { return target_.query; }
  std::string_view header(std::string_view name) const override;
  bool from_loopback() const override { return from_loopback_; }
  bool client_gone() const override;

  Task<Result<std::string_view>> read_some() override;
  Task<Result<std::string>> read_all(size_t limit) override;
  void stop_reading() override;
  Task<Result<>> respond(const Head& head, std::string_view body) override;
  Task<Result<>> begin(const Head& head) override;
  Task<Result<>> write(std::string_view bytes) override;
  Task<Result<>> finish() override;
  Task<Result<Fd>> switch_protocols(std::string_view name, const Fields& headers) override;
  std::string take_input() override { return parser_.take_input(); }

  // Says "100 Continue", if the request is whole and has no answer yet. Does not wait.
  void send_interim();

 private:
  enum class Answer : uint8_t { none, streaming, complete, broken };

  // Of the request in progress.
  struct Progress {
    Answer answer = Answer::none;
    bool keep_alive = false;
    bool owes_continue = false;
    bool sends_body = true;
    bool in_chunks = false;
    bool stopped_reading = false;
    std::string request_id;
  };

  Task<Result<>> receive(Deadline deadline);
  Task<Result<>> read_head();
  Task<Result<std::string_view>> next_piece();
  Task<Result<>> send(std::string_view first, std::string_view second = {});
  Result<std::string> start_answer(const Head& head, std::optional<size_t> length, Answer state);
  Task<Result<>> run_handler();
  Task<> answer_request();
  Task<Result<>> discard_body();
  Task<> close_gently();

  std::shared_ptr<Service> service_;
  Stream stream_;
  Seats::Seat seat_;
  Parser parser_{Parser::Kind::requests};
  bool from_loopback_;
  Target target_;
  Progress progress_;
};

}  // namespace dsec::http
