#include "backend/vm/qemu/qmp.h"

#include <sys/socket.h>

#include <boost/json/parse.hpp>

namespace dsec::vm {
namespace {

constexpr size_t kLongestLine = 64 * kKiB;

Failure ended() { return fail(Code::internal, "QEMU has ended"); }

}  // namespace

std::string_view text_at(const json::value& value, std::string_view pointer) {
  std::error_code ignored;
  const json::value* found = value.find_pointer(pointer, ignored);
  return found != nullptr && found->is_string() ? std::string_view(found->get_string()) : "";
}

std::shared_ptr<Qmp> Qmp::open(Fd socket, OnEvent on_event) {
  auto qmp = std::make_shared<Qmp>(std::move(socket));
  qmp->on_event_ = std::move(on_event);
  std::ignore = qmp->send("qmp_capabilities", "{}", -1);
  post([qmp] { spawn(listen(qmp)); });
  return qmp;
}

void Qmp::close() {
  on_event_ = nullptr;
  shutdown(stream_.fd(), SHUT_RDWR);
}

// Commands are short, so a socket that cannot take a whole one is not being read.
Result<std::shared_ptr<Qmp::Reply>> Qmp::send(std::string_view command, std::string_view arguments,
                                              int descriptor) {
  std::string line = cat(R"({"execute":")", command, R"(","arguments":)", arguments, "}\n");
  iovec part{line.data(), line.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  if (descriptor >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  if (ended_ || !std::cmp_equal(sendmsg(stream_.fd(), &message, MSG_NOSIGNAL), line.size())) {
    shutdown(stream_.fd(), SHUT_RDWR);
    return ended();
  }
  return awaited_.emplace_back(std::make_shared<Reply>());
}

Task<Result<json::value>> Qmp::execute(std::string command, std::string arguments, int descriptor,
                                       Duration patience) {
  const auto self = shared_from_this();
  DSEC_CO_TRY(reply, send(command, arguments, descriptor));
  if (!co_await reply->came.wait(after(patience))) {
    co_return fail(Code::internal, "QEMU did not answer ", command, " in ", patience / 1s, " s");
  }
  co_return std::move(reply->value);
}

bool Qmp::take(std::string_view line) {
  std::error_code error;
  json::value message = json::parse(line, error);
  json::object* fields = message.if_object();
  if (fields == nullptr) {
    return false;
  }
  if (const std::string_view event = text_at(message, "/event"); !event.empty()) {
    if (const OnEvent on_event = on_event_) {
      on_event(event, message);
    }
  } else if (!fields->contains("QMP") && !awaited_.empty()) {
    const auto reply = std::move(awaited_.front());
    awaited_.pop_front();
    if (json::value* returned = fields->if_contains("return")) {
      reply->value = std::move(*returned);
    } else {
      reply->value = fail(Code::internal, "QEMU: ", quote(text_at(message, "/error/desc")));
    }
    reply->came.set();
  }
  return true;
}

Task<> Qmp::listen(std::shared_ptr<Qmp> self) {
  std::string text;
  char buffer[2048];
  for (bool fine = true; fine && text.size() < kLongestLine;) {
    const auto count = co_await self->stream_.read_some(buffer, kNever);
    fine = count && *count > 0;
    text.append(buffer, count.value_or(0));
    for (size_t end = 0; fine && (end = text.find('\n')) != std::string::npos;) {
      fine = self->take(std::string_view(text).substr(0, end));
      text.erase(0, end + 1);
    }
  }
  self->ended_ = true;
  if (const OnEvent on_event = std::exchange(self->on_event_, nullptr)) {
    on_event({}, nullptr);
  }
  for (const auto& reply : std::exchange(self->awaited_, {})) {
    reply->value = ended();
    reply->came.set();
  }
}

}  // namespace dsec::vm
