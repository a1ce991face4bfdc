// Helper programs start clean, and never outlive their caller.
#include "image/program.h"

#include <sys/file.h>
#include <sys/wait.h>

#include <csignal>

#include "fixture.h"
#include "os/file.h"

namespace dsec::image::test {
namespace {

class Programs : public StoreTest {
 protected:
  Result<ProgramResult> run(const std::string& script, const Watcher& watch) {
    const Fd folder = must(open_directory(AT_FDCWD, root_));
    return run_program({{"sh", "-c", script}, folder.get(), "hunter2"}, watch);
  }

  ProgramResult run(const std::string& script) {
    return must(run(script, [](std::string_view) { return ok(); }));
  }

  // kDaemon's grandchild, in a session of its own, holds this lock for as long as it lives.
  bool daemon_lives() const {
    const Fd lock = must(open_at(AT_FDCWD, root_ + "/lock", O_RDONLY | O_CREAT, 0600));
    return flock(lock.get(), LOCK_EX | LOCK_NB) < 0;
  }

  static constexpr const char* kDaemon =
      "setsid flock lock sh -c 'echo ready; sleep 60' & exec sleep 60";
};

TEST_F(Programs, BothStreamsAndTheVerdictComeBack) {
  EXPECT_TRUE(run("true").succeeded);
  const auto result = run("seq 100000; echo last >&2; exit 3");
  EXPECT_FALSE(result.succeeded);
  EXPECT_THAT(result.output, testing::EndsWith("100000\nlast\n"));
  EXPECT_LT(result.output.size(), 10'000);
}

TEST_F(Programs, OnlyTheSecretIsInherited) {
  const Fd leaky(dup2(STDERR_FILENO, 77));
  const auto previous = signal(SIGPIPE, SIG_IGN);
  const auto result = run(cat("cat ", kSecretPath, "; stat -Lc ' %a' ", kSecretPath,
                              "; ls /proc/1/fd; exec grep -E '^Sig(Ign|Blk)' /proc/1/status"));
  signal(SIGPIPE, previous);
  EXPECT_EQ(result.output,
            "hunter2 600\n0\n1\n2\n3\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

TEST_F(Programs, MountsStayInside) {
  shell("mount --make-shared " + root_);
  EXPECT_TRUE(run("mkdir inner && mount -t tmpfs tmpfs inner && touch inner/file").succeeded);
  EXPECT_EQ(listing(root_ + "/inner"), Listing{});
}

TEST_F(Programs, AMissingProgramIsNamed) {
  EXPECT_THAT(run_program({{"dsec-absent"}}, {}),
              FailsWith(Code::unsupported, "dsec-absent is not installed"));
}

TEST_F(Programs, AWatchersErrorEndsEveryProcess) {
  const auto watch = [&](std::string_view output) -> Result<> {
    if (output.empty()) {
      return {};
    }
    EXPECT_TRUE(daemon_lives());
    return fail(Code::internal, "enough");
  };
  EXPECT_THAT(run(kDaemon, watch), FailsWith(Code::internal, "enough"));
  EXPECT_FALSE(daemon_lives());
}

TEST_F(Programs, TheServersDeathEndsEveryProcess) {
  const pid_t server = fork();
  if (server == 0) {
    run(kDaemon);
    _exit(0);
  }
  ASSERT_GT(server, 0);
  EXPECT_TRUE(eventually([&] { return daemon_lives(); }));
  kill(server, SIGKILL);
  waitpid(server, nullptr, 0);
  EXPECT_TRUE(eventually([&] { return !daemon_lives(); }));
}

}  // namespace
}  // namespace dsec::image::test
