#include "async/splice.h"

#include <sys/socket.h>

#include "async/event.h"

namespace dsec {
namespace {

Task<> pour(Stream& from, Stream& to, Event& ended) {
  std::string buffer(32 * kKiB, '\0');
  while (true) {
    const auto count = co_await from.read_some(buffer, kNever);
    if (!count || *count == 0) {
      break;
    }
    const std::string_view bytes(buffer.data(), *count);
    if (const auto written = co_await to.write(bytes, {}, 60s); !written) {
      break;
    }
  }
  shutdown(from.fd(), SHUT_RDWR);
  shutdown(to.fd(), SHUT_RDWR);
  ended.set();
}

}  // namespace

Task<> splice_streams(Fd first, Fd second) {
  Stream one(std::move(first));
  Stream other(std::move(second));
  Event there;
  Event back;
  spawn(pour(one, other, there));
  co_await pour(other, one, back);
  co_await there.wait();
}

}  // namespace dsec
