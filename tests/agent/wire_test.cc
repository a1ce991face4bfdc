#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "agent/protocol/messages.h"

namespace dsec::protocol {
namespace {

wire::Frame only_frame(std::string_view bytes) {
  wire::FrameDecoder decoder(kMiB);
  decoder.feed(bytes);
  return decoder.next().value().value();
}

// Results are stored in this form, and old agents speak it.
TEST(Wire, VersionOneKeepsItsBytes) {
  const Finished result{
      .outcome = Outcome::signaled, .exit_code = 139, .out = "hi", .wall_us = 300};
  EXPECT_EQ(to_hex(wire::encode(result)), "100000000105018b01026869000000ac020001000000");
}

TEST(Wire, FieldsAddedLaterAreSkippedAndMissingOnesKeepTheirDefaults) {
  Resize newer;
  ASSERT_TRUE(wire::decode_fields("\x07\x18\x50\x01\x02", newer));
  EXPECT_EQ(std::tuple(newer.process, newer.rows, newer.columns), std::tuple(7, 24, 80));
  Resize older;
  ASSERT_TRUE(wire::decode_fields("\x07", older));
  EXPECT_EQ(std::tuple(older.process, older.rows), std::tuple(7, 0));
}

TEST(Wire, ANumberTooLargeForItsFieldIsRefused) {
  Signal signal;
  EXPECT_FALSE(wire::decode_fields("\x01\x80\x02", signal));
}

TEST(Wire, AListCannotClaimMoreThanItsBytes) {
  Processes processes;
  EXPECT_FALSE(wire::decode_fields("\xff\xff\xff\x7f", processes));
  EXPECT_TRUE(processes.all.empty());
}

TEST(Wire, AnOversizedFrameIsRefusedByItsHeaderAlone) {
  wire::FrameDecoder decoder(100);
  decoder.feed(wire::frame_header(0, 101));
  EXPECT_FALSE(decoder.next());
}

TEST(Wire, AnotherVersionIsRefused) {
  std::string frame = wire::encode(Done{});
  frame[4] = 2;
  EXPECT_FALSE(wire::parse_header(frame, 100));
}

TEST(Wire, AFailureStandsInForAnyAnswer) {
  const auto answer = decode_answer<Done>(only_frame(wire::encode(Failed{Code::not_found, "no"})));
  EXPECT_EQ(answer.error().code, Code::not_found);
}

RC_GTEST_PROP(Wire, FramesSurviveAnyCutting,
              (const std::vector<std::vector<std::string>>& argument_lists, uint64_t token)) {
  std::string stream;
  for (const auto& argv : argument_lists) {
    stream += wire::encode(protocol::Run{.token = token, .program = {.argv = argv}});
  }
  wire::FrameDecoder decoder(kMiB);
  std::vector<std::vector<std::string>> received;
  for (std::string_view rest = stream; !rest.empty();) {
    const std::string_view piece = rest.substr(0, *rc::gen::inRange<size_t>(1, 5000));
    rest.remove_prefix(piece.size());
    decoder.feed(piece);
    while (const auto frame = decoder.next().value()) {
      const auto run = wire::decode<protocol::Run>(*frame).value();
      RC_ASSERT(run.token == token);
      received.push_back(run.program.argv);
    }
  }
  RC_ASSERT(received == argument_lists);
}

}  // namespace
}  // namespace dsec::protocol
