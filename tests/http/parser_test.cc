#include "http/parser.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "http/target.h"

namespace dsec::http {
namespace {

template <class Property>
void check_seeded(Property property) {
  rc::detail::TestParams params;
  params.seed = 7420;
  params.maxSuccess = 1000;
  const auto result =
      rc::detail::checkTestable(std::move(property), rc::detail::TestMetadata(), params);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

// The bodies of the requests in `wire`, which arrives `step` bytes at a time.
Result<std::vector<std::string>> parse_bodies(std::string_view wire, size_t step) {
  Parser parser(Parser::Kind::requests);
  std::vector<std::string> bodies;
  std::string body;
  while (true) {
    DSEC_TRY(has_head, parser.parse_head());
    if (has_head) {
      DSEC_TRY(piece, parser.parse_body());
      body += piece;
      if (parser.done()) {
        bodies.push_back(std::exchange(body, {}));
        parser.next_message();
        continue;
      }
      if (!piece.empty()) {
        continue;
      }
    }
    if (wire.empty()) {
      return bodies;
    }
    const std::span<char> space = parser.space();
    const size_t count = wire.copy(space.data(), std::min(step, space.size()));
    parser.received(count);
    wire.remove_prefix(count);
  }
}

struct Conversation {
  std::string wire;
  std::vector<std::string> bodies;
};

Conversation any_conversation() {
  Conversation made;
  for (int count = *rc::gen::inRange(1, 5); count > 0; --count) {
    std::string chunks;
    std::string body;
    for (int pieces = *rc::gen::inRange(0, 4); pieces > 0; --pieces) {
      const std::string piece = *rc::gen::nonEmpty<std::string>();
      std::string chunk;
      frame_chunk(chunk, piece);
      chunks += chunk;
      body += piece;
    }
    made.wire += "PUT /path HTTP/1.1\r\nHost: here\r\n";
    if (*rc::gen::arbitrary<bool>()) {
      const char* trailer = *rc::gen::element("", "Trailer: value\r\n");
      made.wire += cat("Transfer-Encoding: chunked\r\n\r\n", chunks, "0\r\n", trailer, "\r\n");
    } else {
      made.wire += cat("Content-Length: ", body.size(), "\r\n\r\n", body);
    }
    made.bodies.push_back(body);
  }
  return made;
}

TEST(Parser, GivesTheSameBodiesHoweverTheBytesAreSplit) {
  check_seeded([] {
    const Conversation made = any_conversation();
    RC_ASSERT(parse_bodies(made.wire, *rc::gen::inRange<size_t>(1, 200)).value() == made.bodies);
  });
}

TEST(Parser, DamagedInputIsParsedOrBlamedOnTheClient) {
  check_seeded([] {
    std::string wire = any_conversation().wire;
    const auto place = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, wire.size()));
    wire.replace(place, *rc::gen::inRange<size_t>(0, 4), *rc::gen::arbitrary<std::string>());
    const auto bodies = parse_bodies(wire, *rc::gen::inRange<size_t>(1, 200));
    RC_ASSERT(bodies.has_value() || bodies.error().code == Code::invalid_request);
  });
}

TEST(Parser, BoundsHeadsChunkLinesAndTrailers) {
  const std::string endless(kMiB, 'x');
  const std::string chunked = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = "GET / HTTP/1.1\r\n";
  for (int index = 0; index < 200; ++index) {
    many_headers += "A: b\r\n";
  }
  for (const std::string& wire :
       {cat("GET / HTTP/1.1\r\nA: ", endless), cat(chunked, "1;", endless),
        cat(chunked, "0\r\nA: ", endless), many_headers + "\r\n"}) {
    const auto bodies = parse_bodies(wire, 1000);
    ASSERT_FALSE(bodies) << wire.substr(0, 60);
    EXPECT_EQ(bodies.error().code, Code::too_large);
  }
}

TEST(Target, AnyBytesSurviveFormattingAndParsing) {
  check_seeded([](const std::vector<std::string>& segments, const Fields& query) {
    // It would be written as "/", which has no segments.
    RC_PRE(segments != std::vector<std::string>{""});
    const Target target{segments, query};
    RC_ASSERT(parse_target(format_target(target)).value() == target);
  });
}

TEST(Target, RefusesBadPercentEncoding) {
  for (const char* text : {"/%", "/%4", "/%4g", "/%-1", "/%+1", "/?a=%", "/?%x=1", "*", ""}) {
    EXPECT_FALSE(parse_target(text)) << text;
  }
}

TEST(Target, TakesAWholeUrl) {
  EXPECT_EQ(parse_target("http://host:1/a/?b=c").value(), (Target{{"a", ""}, {{"b", "c"}}}));
}

}  // namespace
}  // namespace dsec::http
