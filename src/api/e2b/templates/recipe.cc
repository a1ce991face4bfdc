#include "api/e2b/templates/recipe.h"

#include <algorithm>

#include "api/v1/routes.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr double kMostSteps = 512;

Result<> check_count(Instruction& step, size_t least, size_t most) {
  std::vector<std::string>& given = step.arguments;
  if (given.size() < least || given.size() > most ||
      std::any_of(given.begin(), given.begin() + static_cast<ptrdiff_t>(least),
                  [](const std::string& argument) { return argument.empty(); })) {
    return fail(Code::invalid_request, R"("args" must have from )", least, " to ", most,
                " entries, and the first ", least, " must not be empty");
  }
  given.resize(most);
  return {};
}

Result<> check_variables(const std::vector<std::string>& pairs) {
  if (pairs.empty() || pairs.size() % 2 != 0) {
    return fail(Code::invalid_request, R"("args" must have names and values in turn)");
  }
  for (size_t index = 0; index < pairs.size(); index += 2) {
    if (pairs[index].empty() || pairs[index].find('=') != std::string::npos) {
      return fail(Code::invalid_request, quote(pairs[index]), " is no name for a variable");
    }
  }
  return {};
}

Result<> complete_copy(Instruction& step, const std::string& hash, const Inbox& inbox) {
  DSEC_CHECK(check_count(step, 2, 4));
  const std::string& mode = step.arguments[3];
  if (!mode.empty() && parse_number<uint16_t>(mode, 8).value_or(UINT16_MAX) > 07777) {
    return fail(Code::invalid_request, "the mode must be octal, up to 7777, not ", quote(mode));
  }
  const auto found = inbox.by_hash.find(hash);
  if (found == inbox.by_hash.end()) {
    return fail(Code::invalid_request, "its files have not been uploaded");
  }
  step.files = found->second;
  return {};
}

Result<> complete(Instruction& step, const std::string& hash, const Inbox& inbox) {
  return step.type == "COPY"  ? complete_copy(step, hash, inbox)
         : step.type == "ENV" ? check_variables(step.arguments)
                              : check_count(step, 1, step.type == "RUN" ? 2 : 1);
}

}  // namespace

std::string Instruction::summary() const {
  std::string text = type;
  const size_t shown = type == "ENV" ? arguments.size() : type == "COPY" ? 2 : 1;
  for (size_t index = 0; index < shown; index += type == "ENV" ? 2 : 1) {
    text += cat(' ', arguments[index]);
  }
  constexpr size_t kLongest = 300;
  return text.size() > kLongest ? to_utf8(text.substr(0, kLongest)) + "..." : text;
}

Result<Recipe> read_recipe(json::object body, const Inbox& inbox) {
  if (!refuse_fields(body, {"fromImageRegistry"})) {
    return not_offered(R"(registry credentials in a build (use "dsec image import" first))");
  }
  Recipe recipe;
  Instruction step;
  std::string hash;
  std::vector<std::string> hashes;
  bool unused = false;  // Nothing is cached, and the others are the SDKs' notes to themselves.
  const Form step_form = {{.name = "type",
                           .target = &step.type,
                           .required = true,
                           .one_of = "RUN COPY ENV WORKDIR USER"},
                          {"args", &step.arguments, "", {0, 128 * kKiB}},
                          {"filesHash", &hash},
                          {"force", &unused},
                          {"forceUpload", &unused},
                          {"resolveSymlinks", &unused},
                          {"gzip", &unused}};
  const auto take = [&] {
    recipe.steps.push_back(std::exchange(step, {}));
    hashes.push_back(std::exchange(hash, ""));
  };
  DSEC_CHECK(fill_from_object(
      {{"fromImage", &recipe.from_image, "", v1::kImageName},
       {"fromTemplate", &recipe.from_template, "", v1::kImageName},
       {"steps", Objects{std::make_shared<Form>(step_form), take}, "", {0, kMostSteps}},
       {"startCmd", &recipe.start_command, "", kCommandSize},
       {"readyCmd", &recipe.ready_command, "", kCommandSize},
       {"force", &unused}},
      body));
  if (recipe.from_image.empty() == recipe.from_template.empty()) {
    return fail(Code::invalid_request, R"(give either "fromImage" or "fromTemplate")");
  }
  for (size_t index = 0; index < recipe.steps.size(); ++index) {
    if (const auto sound = complete(recipe.steps[index], hashes[index], inbox); !sound) {
      return fail_within(sound.error(), "step ", index + 1, ", ", recipe.steps[index].type);
    }
  }
  return recipe;
}

}  // namespace dsec::api::e2b::templates
