#include "backend/agent_link.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include "os/file.h"

namespace dsec {
namespace {

Task<> expect_done(AgentLink& link, Result<protocol::Done>& answer) {
  answer = co_await link.expect<protocol::Done>(after(100ms));
}

// What the server makes of an agent that says this, and then nothing.
Error error_after(std::string_view bytes) {
  int ends[2];
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), 0);
  AgentLink link{Fd(ends[0])};
  const Fd agent(ends[1]);
  EXPECT_TRUE(write_all(agent.get(), bytes));
  Result<protocol::Done> answer;
  run_loop(expect_done(link, answer));
  return answer ? Error{.message = "no error"} : answer.error();
}

TEST(AgentLink, AnAgentCannotForgeTheServersOwnCodes) {
  for (const Code code : {Code::sandbox_stopped, Code::step_diverged, static_cast<Code>(200)}) {
    EXPECT_EQ(error_after(wire::encode(protocol::Failed{code})).code, Code::internal);
  }
  EXPECT_EQ(error_after(wire::encode(protocol::Failed{Code::not_found})).code, Code::not_found);
}

TEST(AgentLink, AnAgentsMessageIsBoundedText) {
  const Error error =
      error_after(wire::encode(protocol::Failed{.message = std::string(9000, '\xff')}));
  EXPECT_TRUE(is_utf8(error.message));
  EXPECT_EQ(error.message.size(), 2000 * std::string_view("\uFFFD").size());
}

TEST(AgentLink, NonsenseAndSilenceAreFaultsOfTheLink) {
  EXPECT_EQ(error_after(wire::encode(protocol::Began{})).os_error, EPROTO);
  EXPECT_EQ(error_after(wire::frame_header(0, kGiB)).os_error, EPROTO);
  EXPECT_EQ(error_after(wire::frame_header(0, 10)).os_error, ETIMEDOUT);
}

}  // namespace
}  // namespace dsec
