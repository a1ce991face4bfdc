// Templates and snapshots, which are images.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b {

// Creates a sandbox from a template's name, and gives it as /v1 does. `fields` are those of /v1's
// create that the request has settled; the template supplies the image and its own defaults.
Task<Result<json::object>> create_from_template(Call& call, const std::string& name,
                                                json::object fields);

// A build's files come without a key, to a URL that holds its own proof.
bool is_template_upload(const http::Exchange& exchange);
Task<Result<>> receive_template_upload(Call& call);

}  // namespace dsec::api::e2b
