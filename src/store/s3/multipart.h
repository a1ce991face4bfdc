// Uploads of files: in one request if they are small, and otherwise in several parts at once.
#pragma once

#include "store/s3/bucket.h"
#include "store/upload_meter.h"

namespace dsec::store {

// Large enough that a file of `size` bytes has no more parts than S3 takes.
uint64_t part_size_for(uint64_t size);

// Each request is retried by itself. A failed upload is aborted.
Result<> upload_file(Bucket& bucket, const std::string& key, int file, UploadMeter& meter);

// S3 does not record which node began an upload, so only age tells that one is abandoned.
Result<> abort_old_uploads(Bucket& bucket);

}  // namespace dsec::store
