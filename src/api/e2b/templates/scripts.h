// What a build's steps run in its sandbox. They need a POSIX shell, and the usual file programs.
#pragma once

#include <string>
#include <string_view>

namespace dsec::api::e2b::templates {

// Where a COPY's archive is unpacked.
constexpr std::string_view kStage = "/.dsec-copy";

// Adds the user if the image lacks it.
std::string user_script(std::string_view name, bool may_sudo);
std::string folder_script(std::string_view path, std::string_view owner);
// Moves what `source` matched from the stage to `target`. An empty mode changes none.
std::string copy_script(std::string_view source, std::string_view target, std::string_view owner,
                        std::string_view mode);
// Prints the value, with its variables expanded and nothing else.
std::string expansion_script(std::string_view value);
// Makes login shells keep that PATH.
std::string path_script(std::string_view path);
std::string ready_script(std::string_view command);

}  // namespace dsec::api::e2b::templates
