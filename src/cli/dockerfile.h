// Finds the images that a Dockerfile takes files from, and puts others in their place.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/result.h"

namespace dsec::cli {

using Variables = std::map<std::string, std::string, std::less<>>;

// Gives what to write in place of an image's name, or nothing to leave it.
using ImageReplacer = std::function<Result<std::optional<std::string>>(const std::string&)>;

// `replace` is asked about each FROM, COPY --from and RUN --mount that names neither a stage nor
// scratch, with its variables expanded. Other instructions keep their text. What is malformed is
// left for buildah to explain.
Result<std::string> replace_images(std::string_view dockerfile, const Variables& build_args,
                                   const ImageReplacer& replace);

}  // namespace dsec::cli
