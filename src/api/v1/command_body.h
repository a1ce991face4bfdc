// The fields of a command that answers with its result.
#pragma once

#include "api/v1/program_body.h"

namespace dsec::api::v1 {

struct CommandBody : ProgramBody {
  Bytes text_input;
  Bytes base64_input;
  std::string shell;
  double timeout_s = 600;
  std::string clock = "wall";
  int64_t max_output_bytes = kMiB;

  Form form();
};

Result<protocol::Run> translate(CommandBody& body);

}  // namespace dsec::api::v1
