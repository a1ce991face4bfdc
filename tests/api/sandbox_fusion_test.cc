#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "api/sandbox_fusion/translation.h"

namespace dsec::api::sandbox_fusion {
namespace {

RC_GTEST_PROP(RunCode, CodeAndInputPassUnchangedPastAnyUnknownField,
              (const std::string& code, const std::string& input, const std::string& name)) {
  boost::json::object request{
      {"language", "cpp"}, {"code", to_utf8(code)}, {"stdin", to_utf8(input)}};
  request["x" + to_utf8(name)] = "anything";
  request["image"] = "of-the-client";
  const auto call = fncall_for(boost::json::serialize(request));
  RC_ASSERT(call.has_value());
  RC_ASSERT(call->at("code") == request["code"] && call->at("stdin") == request["stdin"]);
  RC_ASSERT(!call->contains("image"));
}

RC_GTEST_PROP(RunCode, ADamagedRequestIsNeverAPlatformFault, (char letter)) {
  std::string request = R"({"code":"a","language":"py","files":{"f":"QQ=="},"memory_limit_MB":1})";
  request[*rc::gen::inRange<size_t>(0, request.size())] = letter;
  const auto call = fncall_for(request);
  if (!call) {
    RC_ASSERT(render_failure(call.error()).first.status == 422U);
  }
}

TEST(RunCode, EveryPlatformFaultHasTheStatusThatVerlRetries) {
  for (const CodeTraits& code : all_codes()) {
    if (code.platform_fault) {
      EXPECT_EQ(render_failure({*code_named(code.name)}).first.status, 504) << code.name;
    }
  }
}

}  // namespace
}  // namespace dsec::api::sandbox_fusion
