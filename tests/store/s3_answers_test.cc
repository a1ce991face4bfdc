#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/crypto.h"
#include "fixture.h"
#include "store/attempts.h"
#include "store/s3/answers.h"
#include "store/s3/multipart.h"
#include "store/s3/signature.h"

namespace dsec::store {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

Answer error_answer(int status, std::string_view code, std::string_view message = "") {
  return {.status = status,
          .body = cat("<Error><Code>", code, "</Code><Message>", message, "</Message></Error>")};
}

Answer range_answer(uint64_t first, uint64_t count, uint64_t total) {
  return {.status = 206,
          .headers = {{"content-range", cat("bytes ", first, '-', first + count - 1, '/', total)}},
          .range_size = count};
}

TEST(Signature, MatchesAnExampleThatAwsPublishes) {
  const StoreAddress address{.region = "us-east-1",
                             .access_key = "AKIAIOSFODNN7EXAMPLE",
                             .secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const Request request{.query = {{"prefix", "J"}, {"max-keys", "2"}},
                        .headers = {{"host", "examplebucket.s3.amazonaws.com"},
                                    {"x-amz-content-sha256", sha256_hex("")},
                                    {"x-amz-date", "20130524T000000Z"}}};
  EXPECT_THAT(authorization(address, "/", request),
              EndsWith("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

TEST(Signature, OnlyAPathKeepsItsSlashes) {
  EXPECT_EQ(encode_path("/a b/c+~\xc3\xa9"), "/a%20b/c%2B~%C3%A9");
  EXPECT_EQ(encode_query({{"uploads", ""}, {"prefix", "a/b="}}), "prefix=a%2Fb%3D&uploads=");
}

TEST(Refusal, OnlyNoSuchKeyIsNotFound) {
  EXPECT_EQ(refusal(error_answer(404, "NoSuchKey"), {}).value().code, Code::not_found);
  EXPECT_NE(refusal(error_answer(404, "NoSuchBucket"), {}).value().code, Code::not_found);
  EXPECT_NE(refusal({.status = 404, .body = "<html/>"}, {}).value().code, Code::not_found);
}

TEST(Refusal, OnlyWhatMayPassIsRetried) {
  for (const int status : {200, 409, 429, 500, 503}) {
    EXPECT_TRUE(may_pass(refusal(error_answer(status, "Any"), {}).value())) << status;
  }
  for (const int status : {301, 400, 403, 404, 507}) {
    EXPECT_FALSE(may_pass(refusal(error_answer(status, "Any"), {}).value())) << status;
  }
}

TEST(Refusal, WithholdsASecretThatTheServerRepeats) {
  const Failure failure = refusal(error_answer(400, "Bad", "no hush"), {.session_token = "hush"});
  EXPECT_THAT(failure.value().message, Not(HasSubstr("hush")));
}

TEST(Status, IsReadInUtc) {
  const Fields headers{{"content-length", "7"}, {"last-modified", "Fri, 02 Jan 1970 00:00:01 GMT"}};
  EXPECT_EQ(parse_status({.headers = headers}).value().modified_at_ms, 86401000);
  EXPECT_FALSE(parse_status({.headers = {{"content-length", "7"}}}));
}

RC_GTEST_PROP(Range, IsTakenOnlyIfItIsWhatWasAskedFor, ()) {
  const auto small = [](uint64_t least) {
    return *rc::gen::resize(100, rc::gen::inRange<uint64_t>(least, 5));
  };
  const uint64_t total = small(1);
  const uint64_t offset = small(0);
  const uint64_t size = small(1);
  const uint64_t first = *rc::gen::element(offset, small(0));
  const uint64_t count = small(1);
  const bool is_right =
      first == offset && offset < total && count == std::min(size, total - offset);
  Answer answer = range_answer(first, count, total);
  RC_ASSERT(check_range(answer, offset, size).value_or(0) == (is_right ? count : 0));
  --answer.range_size;
  RC_ASSERT(!check_range(answer, offset, size));
}

RC_GTEST_PROP(KeyPage, GivesAllItsKeysOrFails,
              (const std::vector<uint32_t>& numbers, bool has_more)) {
  std::vector<std::string> keys;
  std::string xml = "<?xml version=\"1.0\"?><ListBucketResult xmlns=\"x\"><IsTruncated>";
  xml += has_more ? "true</IsTruncated><NextContinuationToken>a&amp;b</NextContinuationToken>"
                  : "false</IsTruncated>";
  for (const uint32_t number : numbers) {
    keys.push_back(cat("a&b/", number));
    xml += cat("<Contents><Key>a&#38;b/", number, "</Key></Contents>");
  }
  xml += "</ListBucketResult>";
  const KeyPage page = parse_key_page(xml).value();
  RC_ASSERT(page.keys == keys);
  RC_ASSERT(page.next_token == (has_more ? "a&b" : ""));
  const size_t missing = *rc::gen::inRange<size_t>(1, xml.size());
  RC_ASSERT(!parse_key_page(xml.substr(0, xml.size() - missing)));
}

TEST(KeyPage, MustSayHowToGoOn) {
  EXPECT_FALSE(
      parse_key_page("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"));
  EXPECT_FALSE(parse_key_page("<ListBucketResult/>"));
}

RC_GTEST_PROP(Answers, NoiseIsNeverASuccess, (const std::string& noise)) {
  RC_ASSERT(!parse_key_page(noise));
  RC_ASSERT(!parse_upload_page(noise));
  RC_ASSERT(!parse_upload_id(noise));
  RC_ASSERT(!confirms_completion(noise));
  RC_ASSERT(!check_range({.status = 206, .headers = {{"content-range", noise}}}, 0, 1));
}

RC_GTEST_PROP(Parts, AreNeverMoreThanS3Takes, (uint64_t size)) {
  size %= 5000 * kGiB;
  RC_ASSERT(part_size_for(size) * 10000 >= size);
  RC_ASSERT(part_size_for(size) >= 5 * kMiB);
}

}  // namespace
}  // namespace dsec::store
