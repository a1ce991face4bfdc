// A client of QEMU's machine protocol. QEMU may have been taken over, so it is not trusted.
#pragma once

#include <boost/json/object.hpp>
#include <boost/json/value.hpp>
#include <deque>

#include "async/event.h"
#include "async/stream.h"

namespace dsec::vm {

namespace json = boost::json;

class Qmp : public std::enable_shared_from_this<Qmp> {
 public:
  // The name is empty when the connection has ended.
  using OnEvent = std::function<void(std::string_view name, const json::value& event)>;

  static std::shared_ptr<Qmp> open(Fd socket, OnEvent on_event);
  explicit Qmp(Fd socket) : stream_(std::move(socket)) {}

  // `arguments` is JSON. A `descriptor` goes along with the command.
  Task<Result<json::value>> execute(std::string command, std::string arguments = "{}",
                                    int descriptor = -1, Duration patience = 60s);

  // No event follows.
  void close();

 private:
  struct Reply {
    Event came;
    Result<json::value> value;
  };

  Result<std::shared_ptr<Reply>> send(std::string_view command, std::string_view arguments,
                                      int descriptor);
  static Task<> listen(std::shared_ptr<Qmp> self);
  bool take(std::string_view line);

  Stream stream_;
  OnEvent on_event_;
  std::deque<std::shared_ptr<Reply>> awaited_;  // QEMU answers in order.
  bool ended_ = false;
};

// The text at a JSON pointer, or nothing.
std::string_view text_at(const json::value& value, std::string_view pointer);

}  // namespace dsec::vm
