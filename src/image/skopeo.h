// Fetches an image from a registry or from Docker's daemon, with skopeo.
#pragma once

#include "image/meter.h"
#include "image/reference.h"

namespace dsec::image {

// The OCI layout that a download leaves in the scratch folder.
constexpr const char* kDownloadFolder = "download";

Result<> download(const Source& source, const ImportRequest& request, int scratch, Meter& meter);

// skopeo has one exit code for every failure, so its words decide whose fault one is.
Error explain_skopeo_failure(std::string_view output);

}  // namespace dsec::image
