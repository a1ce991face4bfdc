#include <sys/mman.h>

#include "fixture.h"
#include "os/file.h"
#include "scripted_server.h"

namespace dsec::store {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string s3_error(int status, std::string_view code) {
  return http_answer(status, cat("<Error><Code>", code, "</Code></Error>"));
}

std::string range(std::string_view which, std::string_view bytes, std::string_view tag = "1") {
  return http_answer(206, bytes, cat("Content-Range: bytes ", which, "\r\nETag: ", tag, "\r\n"));
}

std::string key_page(std::string_view key, std::string_view token) {
  return http_answer(
      200, cat("<ListBucketResult><Contents><Key>", key, "</Key></Contents>", "<IsTruncated>",
               token.empty() ? "false" : "true", "</IsTruncated>", "<NextContinuationToken>", token,
               "</NextContinuationToken>", "</ListBucketResult>"));
}

std::string upload_begun() {
  return http_answer(
      200, "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>");
}

class S3 : public testing::Test {
 protected:
  void serve(ScriptedServer::Script script) {
    variables.set("no_proxy", "127.0.0.1");
    store.reset();
    server.emplace(std::move(script));
    const StoreAddress address{.location = "s3://b/p",
                               .endpoint = server->endpoint(),
                               .region = "r",
                               .access_key = "key",
                               .secret_key = "secret",
                               .session_token = "token"};
    store = ObjectStore::open(address, "node").value();
  }

  // The last answer is repeated.
  void answer(const std::vector<std::string>& answers) {
    serve([answers, next = size_t{0}](const std::string&) mutable {
      return answers[std::min(next++, answers.size() - 1)];
    });
  }

  Result<size_t> read_four_from_two() { return store->open_reader("k").value()->read(2, buffer); }

  Result<> put_three_parts(const UploadProgress& progress = nullptr) {
    const Fd file(memfd_create("source", MFD_CLOEXEC));
    EXPECT_EQ(ftruncate(file.get(), 33 * kMiB), 0);
    return store->put_file("k", file.get(), progress);
  }

  Variables variables;
  std::optional<ScriptedServer> server;
  std::unique_ptr<ObjectStore> store;
  std::string buffer = "....";
};

TEST_F(S3, ReadsShareAConnectionAndSignTheToken) {
  answer({range("2-5/9", "cdef")});
  EXPECT_EQ(read_four_from_two(), 4);
  EXPECT_EQ(read_four_from_two(), 4);
  EXPECT_EQ(buffer, "cdef");
  EXPECT_EQ(server->connections(), 1);
  EXPECT_EQ(server->count("range: bytes=2-5\r\n"), 2);
  EXPECT_EQ(server->count(";x-amz-security-token, Signature="), 2);
}

TEST_F(S3, AReadTakesNothingButItsRangeAndTriesOnce) {
  for (const std::string& wrong :
       {http_answer(200, "abcd"), http_answer(200), s3_error(500, "InternalError"),
        http_answer(404, "gone"), http_answer(206, "cdef"), range("0-3/9", "abcd"),
        range("2-4/9", "cde"), range("2-5/9", "cdefg"), range("2-5/9", "cd"),
        cat("HTTP/1.1 206 X\r\nContent-Length: 4\r\nContent-Range: bytes 2-5/9\r\n",
            "connection: close\r\n\r\ncd")}) {
    answer({wrong});
    EXPECT_EQ(error_of(read_four_from_two()).code, Code::store_unavailable) << wrong;
    EXPECT_EQ(server->count("GET /b/p/k "), 1);
  }
}

TEST_F(S3, AReaderNeverMixesTwoObjects) {
  answer({range("2-5/9", "cdef", "1"), range("2-5/9", "CDEF", "2")});
  const auto reader = store->open_reader("k").value();
  EXPECT_TRUE(reader->read(2, buffer));
  EXPECT_EQ(error_of(reader->read(2, buffer)).code, Code::store_unavailable);
}

TEST_F(S3, AHungReadEndsAndTheNextWorks) {
  answer({"", range("2-5/9", "cdef")});
  EXPECT_EQ(error_of(read_four_from_two()).os_error, ETIMEDOUT);
  EXPECT_EQ(read_four_from_two(), 4);
}

TEST_F(S3, GetRetriesErrorsAndCutBodies) {
  answer({s3_error(503, "SlowDown"),
          "HTTP/1.1 200 X\r\nContent-Length: 5\r\nconnection: close\r\n\r\nwh",
          http_answer(200, "whole")});
  EXPECT_EQ(store->get("k", 5), "whole");
  EXPECT_EQ(error_of(store->get("k", 4)).os_error, EFBIG);
  answer({"HTTP/1.1 200 X\r\nconnection: close\r\n\r\nwh"});
  EXPECT_FALSE(store->get("k", 5));
}

TEST_F(S3, StatusTellsAMissingKeyFromAMissingBucket) {
  answer({http_answer(404), s3_error(404, "NoSuchKey")});
  EXPECT_EQ(error_of(store->status("k")).code, Code::not_found);
  answer({http_answer(404), s3_error(404, "NoSuchBucket")});
  EXPECT_EQ(error_of(store->status("k")).code, Code::store_unavailable);
}

TEST_F(S3, AFullStoreSaysSo) {
  answer({s3_error(507, "InsufficientStorage")});
  const Error error = error_of(store->put("k", "x"));
  EXPECT_EQ(error.os_error, ENOSPC);
  EXPECT_THAT(error.message, HasSubstr("s3://b/p is full"));
}

TEST_F(S3, PutNewOutlastsAConflictAndKnowsItsOwnBytes) {
  const std::string exists = s3_error(412, "PreconditionFailed");
  answer({s3_error(409, "ConditionalRequestConflict"), exists, http_answer(200, "mine")});
  EXPECT_EQ(store->put_new("k", "mine"), true);
  EXPECT_EQ(server->count("if-none-match: *"), 2);
  answer({exists, http_answer(200, "another's")});
  EXPECT_EQ(store->put_new("k", "mine"), false);
}

TEST_F(S3, AListingIsWholeOrFails) {
  answer({key_page("p/a", "t/1"), key_page("p/folder/", "t/2"), key_page("p/b", "")});
  EXPECT_THAT(store->list("").value(), ElementsAre("a", "b"));
  EXPECT_EQ(server->count("continuation-token=t%2F2&"), 1);
  answer({key_page("p/a", "t"), s3_error(500, "InternalError")});
  EXPECT_FALSE(store->list(""));
  answer({key_page("p/a", "t")});
  EXPECT_FALSE(store->list(""));
}

TEST_F(S3, AFailedOrStoppedUploadIsAborted) {
  serve([](const std::string& head) {
    if (head.find("partNumber=2") != std::string::npos) {
      return s3_error(403, "AccessDenied");
    }
    return head.starts_with("POST") ? upload_begun() : http_answer(200);
  });
  EXPECT_EQ(error_of(put_three_parts()).code, Code::store_unavailable);
  const auto stop = [](uint64_t) -> Result<> { return fail(Code::request_timeout, "enough"); };
  EXPECT_EQ(error_of(put_three_parts(stop)).code, Code::request_timeout);
  EXPECT_EQ(server->count("DELETE /b/p/k?uploadId=u "), 2);
  EXPECT_EQ(server->count("POST /b/p/k?uploadId"), 0);
}

TEST_F(S3, AnErrorInA200DoesNotCompleteAnUploadNorDoesAnOlderObject) {
  serve([](const std::string& head) {
    if (head.starts_with("POST /b/p/k?uploads")) {
      return upload_begun();
    }
    return head.starts_with("POST") ? s3_error(200, "InternalError") : http_answer(200);
  });
  EXPECT_THAT(error_of(put_three_parts()).message, HasSubstr("InternalError"));
}

TEST_F(S3, OnlyOldUploadsUnderItsPrefixAreDiscarded) {
  const auto upload = [](std::string_view key, int year) {
    return cat("<Upload><Key>", key, "</Key><UploadId>u</UploadId><Initiated>", year,
               "-01-01T00:00:00.000Z</Initiated></Upload>");
  };
  answer({http_answer(
              200, cat("<ListMultipartUploadsResult>", upload("p/old", 2001), upload("p/new", 2200),
                       upload("q/old", 2001), "</ListMultipartUploadsResult>")),
          http_answer(204)});
  EXPECT_TRUE(store->discard_unfinished(true));
  EXPECT_EQ(server->count("DELETE /b/p/old?uploadId=u "), 1);
  EXPECT_EQ(server->count("DELETE"), 1);
}

}  // namespace
}  // namespace dsec::store
