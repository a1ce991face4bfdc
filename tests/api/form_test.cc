#include "api/form.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

namespace dsec::api {
namespace {

using testing::HasSubstr;

struct Sample {
  std::string name;
  int64_t count = 7;
  Bytes input;
  std::vector<std::string> list;
  std::map<std::string, std::string> pairs;

  Form form() {
    return {{"name", &name, "", {1, 8}, kRequired},
            {"count", &count, "", {0, 10}},
            {"input", &input, "", {0, kMiB}},
            {"list", &list, ""},
            {"pairs", &pairs, ""}};
  }
};

std::string complaint(std::string_view body) {
  Sample sample;
  const auto filled = fill_from_json(sample.form(), body);
  return filled ? "" : filled.error().message;
}

TEST(Form, NullKeepsTheDefault) {
  Sample sample;
  ASSERT_TRUE(fill_from_json(sample.form(), R"({"name": "a", "count": null})"));
  EXPECT_EQ(sample.count, 7);
}

TEST(Form, NamesTheFieldAndTheFix) {
  EXPECT_EQ(complaint(R"({"name": null})"), R"("name" is required)");
  EXPECT_EQ(complaint(R"({"count": 11})"), R"("count" must be from 0 to 10, not 11)");
  EXPECT_EQ(complaint(R"({"count": 1.5})"), R"("count" must be a whole number)");
  EXPECT_THAT(complaint(R"({"name": "a",})"), HasSubstr("at byte 13"));
  EXPECT_THAT(complaint(R"({"nmae": 1})"), HasSubstr(R"("nmae"; this takes name, count)"));
  EXPECT_THAT(complaint(R"({"name": "a\u0000"})"), HasSubstr("NUL"));
  EXPECT_THAT(complaint(R"({"pairs": {"a=b": ""}})"), HasSubstr(R"(not "a=b")"));
}

TEST(Form, CommasInsideAStringAreNotValues) {
  EXPECT_EQ(complaint(R"({"name": "a", "input": "\")" + std::string(200'000, ',') + R"("})"), "");
}

RC_GTEST_PROP(Form, TextComesThroughExactly, (const std::vector<char>& letters)) {
  const std::string text = to_utf8({letters.data(), letters.size()});
  Sample sample;
  const json::object body{{"name", "a"}, {"input", text}};
  RC_ASSERT(fill_from_json(sample.form(), json::serialize(body)).has_value());
  RC_ASSERT(sample.input.value.value() == text);
}

RC_GTEST_PROP(Form, ADamagedBodyIsInRangeOrTheCallersFault, ()) {
  std::string body = R"({"name":"ab","count":10,"list":["x"],"pairs":{"k":"v"}})";
  for (int edits = *rc::gen::inRange(1, 4); edits > 0; --edits) {
    body.replace(*rc::gen::inRange<size_t>(0, body.size()), *rc::gen::inRange(0, 2), 1,
                 *rc::gen::elementOf(std::string("{}[]\":,\\-e09.\xff")));
  }
  Sample sample;
  const auto filled = fill_from_json(sample.form(), body);
  RC_ASSERT((filled ? sample.count >= 0 && sample.count <= 10 && !sample.name.empty()
                    : filled.error().code == Code::invalid_request));
}

}  // namespace
}  // namespace dsec::api
