#include "agent/guest/control.h"

#include "agent/guest/boot.h"
#include "agent/guest/file_service.h"
#include "agent/guest/installer.h"
#include "os/counters.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

using protocol::Done;

Result<wire::Frame> receive(int socket) {
  char bytes[wire::kHeaderSize];
  DSEC_TRY(count, read_up_to(socket, bytes, sizeof bytes));
  DSEC_TRY(header, wire::parse_header({bytes, count}, kMiB));
  wire::Frame frame{header.type, std::string(header.payload_size, '\0')};
  DSEC_TRY(size, read_up_to(socket, frame.payload.data(), frame.payload.size()));
  if (size < frame.payload.size()) {
    return fail(Code::internal, "the request was cut off");
  }
  return frame;
}

Result<Done> freeze(const Guest& guest, const protocol::Freeze& request) {
  const int cgroup = guest.cgroup.get();
  DSEC_CHECK(write_setting(cgroup, "work/cgroup.freeze", request.frozen ? "1" : "0"));
  const Deadline deadline = after(20s);
  while (request.frozen && read_counter(cgroup, "work/cgroup.events", "frozen") == 0) {
    if (Clock::now() > deadline) {
      return fail(Code::quota_exceeded, "the sandbox's processes will not stand still");
    }
    usleep(2000);
  }
  if (request.frozen && guest.kind == GuestKind::full) {
    sync();
  }
  return Done{};
}

// The agent's spare leaf is left alone: some kernels kill whatever is cloned into a killed one.
Result<Done> kill_work(const Guest& guest) {
  DSEC_TRY(work, open_directory(guest.cgroup.get(), "work"));
  DSEC_TRY(names, list_directory(work.get()));
  for (const std::string& leaf : names) {
    if (read_counter(work.get(), leaf + "/cgroup.events", "populated") == 1) {
      std::ignore = write_setting(work.get(), leaf + "/cgroup.kill", "1");
    }
  }
  return Done{};
}

template <class Request, class Handle>
Result<std::string> answer_with(const wire::Frame& frame, Handle handle) {
  DSEC_TRY(request, wire::decode<Request>(frame));
  DSEC_TRY(answer, handle(request));
  return wire::encode(answer);
}

Result<std::string> dispatch(const Guest& guest, const wire::Frame& frame) {
  using namespace protocol;
  if (wire::holds<Look>(frame)) {
    return answer_with<Look>(frame, look);
  }
  if (wire::holds<Fetch>(frame)) {
    return answer_with<Fetch>(frame, fetch);
  }
  if (wire::holds<Boot>(frame)) {
    return answer_with<Boot>(frame, [&](const Boot& request) { return boot(guest, request); });
  }
  if (wire::holds<Inspect>(frame)) {
    return answer_with<Inspect>(frame, inspect_disk);
  }
  if (wire::holds<Freeze>(frame)) {
    return answer_with<Freeze>(frame, [&](const Freeze& it) { return freeze(guest, it); });
  }
  if (wire::holds<KillWork>(frame)) {
    return answer_with<KillWork>(frame, [&](KillWork) { return kill_work(guest); });
  }
  return fail(Code::unsupported, "this sandbox is older than that request; make a new one");
}

}  // namespace

void serve_control(const Guest& guest, Fd socket) {
  while (const auto frame = receive(socket.get())) {
    const auto answer = dispatch(guest, *frame);
    if (!write_all(socket.get(),
                   answer ? *answer : wire::encode(protocol::failed(answer.error())))) {
      return;
    }
  }
}

}  // namespace dsec::agent
