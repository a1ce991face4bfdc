#include "agent/runtime/shell.h"

#include <sys/stat.h>

#include <csignal>

#include "os/tree.h"

namespace dsec::agent {
namespace {

// A loop around short programs is between two of them for a moment at a time.
constexpr Duration kSeekChildrenFor = 40ms;
constexpr Duration kAbandonWithin = 3s;

uint64_t shells_made = 0;

Failure no_room() {
  return fail(Code::quota_exceeded,
              "no room for a shell's input and pipes; remove files from /dev/shm");
}

}  // namespace

Shell::Shell(Workload& workload, Sink& sink) : workload_(workload), sink_(sink) {}

Shell::~Shell() { forget_process(); }

void Shell::enqueue(std::shared_ptr<Command> command) {
  queue_.push_back(std::move(command));
  start_next();
}

void Shell::start_next() {
  while (phase_ == Phase::idle && !queue_.empty()) {
    if (process_ && process_->child.exited()) {
      return;  // advance() notices first.
    }
    if (const auto sent = send(*queue_.front())) {
      phase_ = Phase::running;
    } else {
      queue_.front()->refuse(sent.error());
      queue_.pop_front();
    }
  }
}

Result<> Shell::start_process(const protocol::Program& program) {
  const ShellProgram shell = find_shell();
  const ShellScript script(shell.is_bash);
  DSEC_TRY(launch, plan_launch({.user = program.user}, workload_.surroundings()));
  launch.file = shell.path;
  launch.argv = {shell.is_bash ? "bash" : "sh"};
  if (program.login) {
    launch.argv.emplace_back("-l");
  }

  DSEC_CHECK(make_folder());
  DSEC_TRY(input, make_stdio_pipe(false));
  DSEC_TRY(status, make_stdio_pipe(true));
  const Wiring wiring{.in = input.reader.get(),
                      .first_extra = script.status_fd(),
                      .extra = {status.writer.get(), folder_.get()}};
  DSEC_TRY(child, Child::start(workload_, launch, wiring));
  process_.emplace(Process{std::move(child), script, launch.user.uid, std::move(input.writer),
                           std::move(status.reader)});
  return {};
}

// A shell can reach these folders and may have planted links, so nothing there is followed.
Result<> Shell::make_folder() {
  const int parent = workload_.surroundings().shell_folder.get();
  folder_name_ = cat(++shells_made);
  mkdirat(parent, folder_name_.c_str(), 0711);
  auto folder = open_at(parent, folder_name_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder) {
    return no_room();
  }
  folder_ = std::move(*folder);
  return {};
}

// A file, since opening a FIFO again as /dev/stdin would wait for a writer.
Result<> Shell::write_input(std::string_view bytes) const {
  unlinkat(folder_.get(), "in", 0);
  const auto file = open_at(folder_.get(), "in", O_WRONLY | O_CREAT | O_EXCL, 0444);
  return file && write_all(file->get(), bytes) ? ok() : no_room();
}

Result<Fd> Shell::make_fifo(const char* name) const {
  unlinkat(folder_.get(), name, 0);
  mknodat(folder_.get(), name, S_IFIFO | 0600, 0);
  auto fifo = open_at(folder_.get(), name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  struct stat status{};
  if (!fifo || fstat(fifo->get(), &status) < 0 || !S_ISFIFO(status.st_mode) ||
      fchmod(fifo->get(), 0666) < 0) {
    return no_room();
  }
  return fifo;
}

// Gives the old leaf, with everything but the shell still in it.
Result<Leaf> Shell::move_to_new_leaf() {
  DSEC_TRY(leaf, workload_.take_leaf());
  // If the shell has just died, the loop will hear of it.
  if (auto moved = leaf.move_in(process_->child.pid()); !moved && moved.error().os_error != ESRCH) {
    workload_.give_back(std::move(leaf));
    return Failure(moved.error());
  }
  return std::exchange(process_->child.leaf(), std::move(leaf));
}

Result<> Shell::send(Command& command) {
  const Surroundings& surroundings = workload_.surroundings();
  protocol::Program program = command.request().program;
  if (!program.cwd.empty()) {
    DSEC_CHECK(directory_for(program.cwd, surroundings));
    program.cwd = absolute_path(program.cwd, surroundings);
  }
  if (!process_) {
    DSEC_CHECK(start_process(program));
  } else if (!program.user.empty()) {
    DSEC_TRY(user, find_user(program.user));
    if (user.uid != process_->uid) {
      return fail(Code::invalid_request, "shell ", quote(command.request().shell),
                  " belongs to uid ", process_->uid, "; use another shell for user ",
                  quote(program.user));
    }
  }
  // A timeout must spare what earlier commands left running.
  if (process_->child.leaf().processes().size() > 1) {
    DSEC_TRY(earlier, move_to_new_leaf());
    workload_.give_back(std::move(earlier));
  }

  const bool has_input = !command.request().input.empty();
  DSEC_CHECK(has_input ? write_input(command.request().input) : ok());
  DSEC_TRY(out, make_fifo("out"));
  DSEC_TRY(err, make_fifo("err"));
  command.begin({Fd(), std::move(out), std::move(err)});
  reported_.reset();
  process_->outbox.add(process_->script.run(++serial_, program, has_input, process_->last_status));
  process_->outbox.flush(process_->input);
  return {};
}

void Shell::wait_on(Poller& poller) {
  if (!process_) {
    return;
  }
  poller.want(process_->status, POLLIN);
  if (!process_->outbox.empty()) {
    poller.want(process_->input, POLLOUT);
  }
  if (phase_ == Phase::running) {
    queue_.front()->wait_on(poller);
  } else if (phase_ != Phase::idle) {
    poller.wake_at(WorkClock::after(2ms));
  }
}

void Shell::read_status() {
  constexpr size_t kLongestLine = 128;
  const auto bytes = read_available(process_->status);
  if (!bytes) {
    process_->status.reset();  // The shell has exited, or replaced itself with a program.
    return;
  }
  std::string& text = process_->status_text;
  text += *bytes;
  auto lines = split(text, '\n');
  const std::string unfinished(lines.back().substr(0, kLongestLine));
  lines.pop_back();
  for (const std::string_view line : lines) {
    const auto words = split(line, ' ');
    if (words.size() == 3 && parse_number<uint64_t>(words[0]) == serial_) {
      reported_ = parse_number<uint8_t>(words[2]);
    }
  }
  text = unfinished;
}

void Shell::advance(const Poller& poller) {
  if (process_) {
    if (poller.ready(process_->input)) {
      process_->outbox.flush(process_->input);
    }
    if (poller.ready(process_->status)) {
      read_status();
    }
    if (phase_ == Phase::running) {
      queue_.front()->pump(poller);
    }
    advance_command(poller.began());
  }
  start_next();
}

void Shell::advance_command(Deadline now) {
  Child& child = process_->child;
  switch (phase_) {
    case Phase::idle:
      if (child.exited()) {
        ended_unseen_ = true;
        forget_process();
      }
      break;
    case Phase::running:
      if (reported_) {
        finish(Ending{protocol::Outcome::exited, *reported_});
      } else if (const auto ending = child.ending()) {
        finish(*ending);
      } else if (queue_.front()->overdue(now)) {
        queue_.front()->stop(sink_);
        phase_ = Phase::seeking_children;
        phase_deadline_ = WorkClock::after(kSeekChildrenFor);
      }
      break;
    case Phase::seeking_children:
      if (reported_ || child.leaf().processes().size() > 1) {
        abandon_command();
      } else if (now >= phase_deadline_) {
        child.kill();
        phase_ = Phase::killing;
      }
      break;
    case Phase::abandoning:
      if (reported_ && clearance_->reached(*abandoned_leaf_)) {
        finish(kTimedOut);
      } else if (!reported_ && (child.exited() || now >= phase_deadline_)) {
        child.kill();
        phase_ = Phase::killing;
      }
      break;
    case Phase::killing:
      if (child.ending() && (!clearance_ || clearance_->reached(*abandoned_leaf_))) {
        finish(kTimedOut);
      }
      break;
  }
}

// The shell is stopped meanwhile, so that it starts nothing between its programs' death and the
// signal. A second report follows the first, so the signal is spent before the next command.
void Shell::abandon_command() {
  const pid_t pid = process_->child.pid();
  const bool alive = !process_->child.exited();
  auto programs = alive && kill(pid, SIGSTOP) == 0 ? move_to_new_leaf() : Failure(Error{});
  if (!programs) {
    process_->child.kill();
    phase_ = Phase::killing;
    return;
  }
  abandoned_leaf_ = std::move(*programs);
  abandoned_leaf_->kill();
  clearance_.emplace();
  kill(pid, kAbandonSignal);
  kill(pid, SIGCONT);
  reported_.reset();
  process_->outbox.add(process_->script.end(++serial_, queue_.front()->request().program));
  phase_ = Phase::abandoning;
  phase_deadline_ = WorkClock::after(kAbandonWithin);
}

void Shell::finish(const Result<Ending>& ending) {
  const auto command = std::move(queue_.front());
  queue_.pop_front();
  Child& child = process_->child;
  const bool reset = child.exited() || child.killed();
  command->stop(sink_);
  unlinkat(folder_.get(), "in", 0);
  const Usage usage = (abandoned_leaf_ ? *abandoned_leaf_ : child.leaf()).take_usage();
  command->finish(ending, usage, std::exchange(ended_unseen_, false) || reset);
  process_->last_status = ending ? ending->exit_code : 0;
  if (abandoned_leaf_) {
    workload_.give_back(*std::exchange(abandoned_leaf_, std::nullopt));
    clearance_.reset();
  }
  phase_ = Phase::idle;
  if (reset) {
    forget_process();
  }
}

void Shell::forget_process() {
  if (process_) {
    workload_.give_back(std::move(process_->child.leaf()));
    process_.reset();
  }
  if (folder_) {
    folder_.reset();
    std::ignore = remove_tree(workload_.surroundings().shell_folder.get(), folder_name_);
  }
}

bool Shell::on_exit(pid_t pid, int status) {
  return process_ && process_->child.on_exit(pid, status);
}

}  // namespace dsec::agent
