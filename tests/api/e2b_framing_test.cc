#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "api/e2b/envd/envelopes.h"
#include "api/e2b/envd/multipart.h"
#include "api/e2b/views.h"

namespace dsec::api::e2b {
namespace {

using Parts = std::vector<std::pair<std::string, std::string>>;
using Kind = MultipartReader::Kind;

// Nothing if the body is refused, or ends early.
std::optional<Parts> parts_in(std::string_view body, size_t piece_size) {
  MultipartReader reader("edge");
  Parts parts;
  while (const auto piece = reader.next()) {
    if (piece->kind == Kind::end) {
      return parts;
    }
    if (piece->kind == Kind::part) {
      parts.emplace_back(piece->text, "");
    } else if (piece->kind == Kind::content) {
      parts.back().second += piece->text;
    } else if (piece->kind == Kind::needs_more) {
      if (body.empty()) {
        break;
      }
      reader.feed(body.substr(0, piece_size));
      body.remove_prefix(std::min(piece_size, body.size()));
    }
  }
  return std::nullopt;
}

std::string joined(const std::vector<std::string>& words) {
  return std::accumulate(words.begin(), words.end(), std::string());
}

rc::Gen<std::string> text_of(std::vector<std::string> words) {
  return rc::gen::map(
      rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(std::move(words))), joined);
}

RC_GTEST_PROP(Multipart, GivesEachPartWholeHoweverItIsCut, ()) {
  const auto parts = *rc::gen::container<Parts>(rc::gen::pair(
      text_of({"a", "; filename=x", " ", "/"}), text_of({"\r", "\n", "\r\n--edg", "-", "x"})));
  std::string body = *text_of({"preamble\r\n"});
  for (const auto& [name, content] : parts) {
    body += cat("--edge\r\ncontent-disposition: form-data; name=\"file\"; filename=\"", name,
                "\"\r\nContent-Type: text/plain\r\n\r\n", content, "\r\n");
  }
  const size_t piece_size = *rc::gen::inRange<size_t>(1, 200);
  RC_ASSERT(parts_in(body + "--edge--\r\n", piece_size) == parts);
  RC_ASSERT(!parts_in(body, piece_size));
}

RC_GTEST_PROP(Multipart, ReadsAnyBodyAlikeInBytesAndAtOnce, ()) {
  const std::string body =
      *text_of({"\r\n", "--edge", "--", "Content-Disposition:", "; filename=", "\"", "\\", "x"});
  RC_ASSERT(parts_in(body, 1) == parts_in(body, body.size()));
}

TEST(Multipart, RefusesEndlessHeaders) {
  MultipartReader reader("edge");
  reader.feed("--edge\r\n" + std::string(20'000, 'x'));
  EXPECT_EQ(reader.next().error().code, Code::too_large);
}

TEST(Multipart, FindsABoundaryWithOrWithoutQuotes) {
  EXPECT_EQ(boundary_in("Multipart/Form-Data; charset=utf-8; boundary=a-b"), "a-b");
  EXPECT_EQ(boundary_in("multipart/form-data;boundary=\"a; b\""), "a; b");
  EXPECT_EQ(boundary_in("application/octet-stream"), std::nullopt);
}

RC_GTEST_PROP(Envelopes, ComeOutAsTheyWentIn, (const std::vector<std::string>& messages)) {
  EnvelopeReader reader(1000);
  std::vector<std::string> read;
  for (const std::string& message : messages) {
    for (const char byte : envelope(message)) {
      reader.feed({&byte, 1});
      if (const auto next = reader.next().value()) {
        read.push_back(*next);
      }
    }
  }
  RC_ASSERT(read == messages);
  RC_ASSERT(reader.is_between_messages());
}

TEST(Times, AreReadInAnyZone) {
  EXPECT_EQ(unix_millis_of("1970-01-01T00:00:01.250Z"), 1250);
  EXPECT_EQ(unix_millis_of("1970-01-01T05:30:02+05:30"), 2000);
  EXPECT_EQ(unix_millis_of("1970-01-01T00:00:02"), std::nullopt);
}

}  // namespace
}  // namespace dsec::api::e2b
