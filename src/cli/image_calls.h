// The image routes that several commands call.
#pragma once

#include "cli/api_client.h"
#include "cli/commands.h"

namespace dsec::cli {

// Snapshots and exports are silent until they are done.
constexpr Duration kImagePatience = 6h;

// Told a stage, and its bytes done and in all.
using StageSink = std::function<void(std::string_view, uint64_t, uint64_t)>;

// Reads the events of the answer that `api` has open, and gives the last.
Result<json::object> follow_events(Api& api, const StageSink& report);

// Posts `body`, and shows the progress under `label`. Gives the last event.
Result<json::object> post_with_progress(Api& api, std::vector<std::string> path, json::object body,
                                        const std::string& label);

// Gives the image. Local files that the server will not read itself are uploaded.
Result<json::object> import_source(Api& api, const ImportOptions& options, const StageSink& report);
Result<json::object> import_with_progress(Api& api, const ImportOptions& options);

// The answer of GET /v1/images. Damaged records are named on standard error.
Result<json::object> list_images(Api& api);

Result<json::object> inspect_image(Api& api, const std::string& name);

// Starts an answer that is the image's OCI archive.
Result<> open_export(Api& api, const std::string& name);

// Prints NAME@DIGEST.
Result<> print_reference(const json::object& image);

}  // namespace dsec::cli
