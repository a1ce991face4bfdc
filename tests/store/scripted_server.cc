#include "scripted_server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

#include "os/file.h"

namespace dsec::store {
namespace {

// Empty when the client has gone. The body is read and dropped.
std::string read_request(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (read(connection, &byte, 1) != 1) {
      return "";
    }
  }
  constexpr std::string_view kLength = "Content-Length: ";
  if (const size_t at = head.find(kLength); at != std::string::npos) {
    std::string body(std::stoul(head.substr(at + kLength.size())), '\0');
    std::ignore = read_up_to(connection, body.data(), body.size());
  }
  return head;
}

}  // namespace

ScriptedServer::ScriptedServer(Script script)
    : script_(std::move(script)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_.get(), generic, size) < 0 || listen(listener_.get(), 64) < 0 ||
      getsockname(listener_.get(), generic, &size) < 0) {
    std::abort();
  }
  endpoint_ = cat("http://127.0.0.1:", ntohs(address.sin_port));
  acceptor_ = std::jthread([this] { accept_all(); });
}

ScriptedServer::~ScriptedServer() { shutdown(listener_.get(), SHUT_RDWR); }

void ScriptedServer::accept_all() {
  std::vector<std::jthread> conversations;
  while (Fd connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    ++connections_;
    conversations.emplace_back(&ScriptedServer::converse, this, std::move(connection));
  }
}

void ScriptedServer::converse(Fd connection) {
  for (std::string head; !(head = read_request(connection.get())).empty();) {
    std::unique_lock lock(mutex_);
    heads_.push_back(head);
    const std::string answer = script_(head);
    lock.unlock();
    send(connection.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
    if (answer.find("connection: close") != std::string::npos) {
      return;
    }
  }
}

size_t ScriptedServer::count(std::string_view text) {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(
      heads_, [&](const std::string& head) { return head.find(text) != std::string::npos; });
}

std::string http_answer(int status, std::string_view body, std::string_view headers) {
  return cat("HTTP/1.1 ", status, " X\r\nContent-Length: ", body.size(), "\r\n", headers, "\r\n",
             body);
}

}  // namespace dsec::store
