#include "image/base_image.h"

#include "image/program.h"

namespace dsec::image {
namespace {

constexpr const char* kRecipe =
#include "base_image.sh.inc"
    ;

constexpr auto kTimeLimit = 60min;

// What mmdebstrap prints as each long step starts, and our name for that step.
constexpr std::pair<std::string_view, std::string_view> kSteps[] = {
    {"I: running apt-get update", "reading package lists"},
    {"I: downloading packages", "downloading packages"},
    {"I: extracting archives", "installing essential packages"},
    {"I: installing remaining packages", "installing Python, git and the compiler"},
    {"I: running --customize-hook", "packing"},
};

Failure explain_failure(std::string_view output) {
  const auto said = [&](std::string_view words) { return output.find(words) != output.npos; };
  std::string errors;
  for (const auto line : split(output, '\n')) {
    if (line.starts_with("E: ") && errors.size() < 500) {
      errors += cat(errors.empty() ? "" : "; ", line.substr(3));
    }
  }
  if (errors.empty()) {
    errors = split(trim(output), '\n').back();
  }
  Code code = Code::internal;
  if (said("mmdebstrap is not installed")) {
    code = Code::unsupported;
  } else if (said("No space left on device") || said("enough free space")) {
    code = Code::node_exhausted;
  } else if (said("Failed to fetch")) {
    code = Code::store_unavailable;
  }
  return fail(code, "building the base image failed: ", to_utf8(errors));
}

}  // namespace

Result<> build_base_root(int scratch, Meter& meter) {
  meter.begin("building base");
  const Deadline deadline = after(kTimeLimit);
  std::span steps_ahead{std::begin(kSteps), std::end(kSteps)};
  const auto watch = [&](std::string_view output) -> Result<> {
    for (size_t index = steps_ahead.size(); index-- > 0;) {
      if (output.find(steps_ahead[index].first) != std::string_view::npos) {
        meter.begin(cat("building base: ", steps_ahead[index].second));
        steps_ahead = steps_ahead.subspan(index + 1);
        break;
      }
    }
    if (Clock::now() > deadline) {
      return fail(Code::store_unavailable, "building the base image took more than ",
                  kTimeLimit.count(), " minutes");
    }
    return meter.advance(0);
  };
  DSEC_TRY(result, run_program({{"sh", "-c", kRecipe}, scratch}, watch));
  if (!result.succeeded) {
    return explain_failure(result.output);
  }
  return {};
}

}  // namespace dsec::image
