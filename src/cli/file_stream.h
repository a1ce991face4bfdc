// Local files as the bodies of requests and answers.
#pragma once

#include "cli/api_client.h"

namespace dsec::cli {

// As a file's name, standard input or output.
constexpr std::string_view kStandardStream = "-";

// In $TMPDIR, with no name.
Result<Fd> make_temporary_file();

Result<> send_file(int file, const http::BodySink& sink);

// These take the answer that `api` has open. `name` is for messages.
Result<> receive_into(Api& api, int file, const std::string& name);
// The file appears whole or not at all. A link of that name is replaced, not followed.
Result<> receive_as(Api& api, const std::string& path);

}  // namespace dsec::cli
