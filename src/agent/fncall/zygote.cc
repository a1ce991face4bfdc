#include "agent/fncall/zygote.h"

#include <poll.h>

#include "agent/runtime/capture.h"
#include "agent/runtime/pipes.h"
#include "os/socket.h"

namespace dsec::agent {
namespace {

constexpr std::string_view kScript =
#include "zygote.py.inc"
    ;

constexpr Duration kPatience = 30s;

// Reads what the imports print, until the socket has something. Gives the ends of that text.
std::string await_imports(int socket, const Spare& streams) {
  Capture printed(600);
  pollfd watched[] = {{streams.out.reader.get(), POLLIN, 0},
                      {streams.err.reader.get(), POLLIN, 0},
                      {socket, POLLIN, 0}};
  const Deadline deadline = after(protocol::kBootPatience - kPatience);
  while (watched[2].revents == 0 && Clock::now() < deadline) {
    poll(watched, std::size(watched), 1000);
    for (const Fd* pipe : {&streams.out.reader, &streams.err.reader}) {
      printed.add(read_available(*pipe).value_or(""));
    }
  }
  return printed.take();
}

}  // namespace

Result<Zygote> Zygote::start(Bench& bench, const protocol::Prepare& request) {
  const auto python = find_program(request.python, bench.env);
  if (!python) {
    return fail(Code::not_found, "the image has no ", request.python);
  }
  std::vector<std::string> argv = {*python, "-c", std::string(kScript), cat(kCaller),
                                   std::string(protocol::kPythonFile)};
  argv.insert(argv.end(), request.preload.begin(), request.preload.end());
  // Python shapes sys.stdin and the others to the kind of file that it finds at its start.
  DSEC_TRY(streams, Spare::make());
  DSEC_TRY(sockets, make_packet_pair());
  constexpr uint64_t kToChangeUser = 1ULL << CAP_SETUID | 1ULL << CAP_SETGID;
  DSEC_TRY(pid, start_as_root(bench, streams, argv, kToChangeUser, sockets.theirs.get()));
  sockets.theirs.reset();

  Zygote zygote;
  zygote.pid_ = pid;
  zygote.socket_ = std::move(sockets.ours);
  const std::string printed = await_imports(zygote.socket(), streams);
  if (const auto loaded = zygote.receive("loaded", 0); !loaded) {
    return fail(Code::internal, *python, " did not get through its imports: ",
                printed.empty() ? loaded.error().message : printed);
  }
  return zygote;
}

Result<std::vector<uint32_t>> Zygote::receive(std::string_view word, size_t count) const {
  DSEC_TRY(packet, receive_packet(socket_.get(), after(kPatience)));
  const auto words = split(packet.bytes, ' ');
  if (words.size() != count + 1 || words[0] != word) {
    return fail(Code::internal, "the interpreter said ", quote(packet.bytes));
  }
  std::vector<uint32_t> numbers(count);
  for (size_t index = 0; index < count; ++index) {
    numbers[index] = parse_number<uint32_t>(words[index + 1]).value_or(0);
  }
  return numbers;
}

Result<Spare> Zygote::fork_spare() const {
  DSEC_TRY(spare, Spare::make());
  DSEC_CHECK(send_packet(socket_.get(), "fork",
                         {spare.input.get(), spare.out.writer.get(), spare.err.writer.get(),
                          spare.orders.theirs.get()}));
  spare.handed_over();
  DSEC_TRY(numbers, receive("waiting", 1));
  spare.pid = static_cast<pid_t>(numbers[0]);
  return std::move(spare);
}

// A length of eight digits, then entries with a NUL before each but the first. That is the mode.
// Of the others, each variable has its "=", and the rest name modules that the call's files
// provide.
std::string Zygote::orders(const protocol::Call& call) {
  std::string text = call.only_check ? "check" : "run";
  for (const std::string& entry : call.env) {
    text += cat('\0', entry);
  }
  for (const protocol::File& file : call.files) {
    const std::string_view path = file.path;
    const std::string_view top = path.substr(0, path.find_first_of("./="));
    if (path == cat(top, ".py") || path == cat(top, "/__init__.py")) {
      text += cat('\0', top);
    }
  }
  const std::string length = cat(text.size());
  return cat(std::string(8 - length.size(), '0'), length, text);
}

Result<Exit> Zygote::read_exit() const {
  DSEC_TRY(numbers, receive("ended", 2));
  return Exit{static_cast<int>(numbers[0]), numbers[1] * kKiB};
}

uint64_t Zygote::count_threads() const { return status_number(pid_, "Threads:"); }

}  // namespace dsec::agent
