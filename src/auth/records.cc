#include "auth/records.h"

#include "agent/protocol/wire.h"
#include "base/crypto.h"
#include "os/file.h"

namespace dsec::auth {
namespace {

// The file is the SHA-256 of this in hex, and then this.
struct RecordFile {
  static constexpr uint32_t kFormat = 1;
  uint32_t format = kFormat;
  std::vector<std::string> names_and_values;
  DSEC_WIRE(format, names_and_values)
};

}  // namespace

Result<std::unique_ptr<FileRecords>> FileRecords::open(const std::string& path) {
  auto records = std::make_unique<FileRecords>();
  records->path_ = path;
  const auto bytes = read_file(AT_FDCWD, path, 64 * kMiB);
  if (!bytes && bytes.error().os_error == ENOENT) {
    return records;
  }
  DSEC_CHECK(bytes);
  const std::string fields = bytes->substr(std::min<size_t>(bytes->size(), 64));
  RecordFile file;
  if (!bytes->starts_with(sha256_hex(fields)) || !wire::decode_fields(fields, file) ||
      file.format != RecordFile::kFormat) {
    return fail(Code::unsupported, path,
                " is damaged, or was written by a later dsec; restore it, ",
                "or remove it to start with no projects and keys");
  }
  for (size_t index = 0; index + 1 < file.names_and_values.size(); index += 2) {
    records->records_[file.names_and_values[index]] = file.names_and_values[index + 1];
  }
  return records;
}

Task<Result<bool>> FileRecords::commit(uint64_t version, const RecordChanges& changes) {
  if (version != version_) {
    co_return false;
  }
  RecordMap changed = records_;
  for (const auto& [name, value] : changes) {
    if (value) {
      changed[name] = *value;
    } else {
      changed.erase(name);
    }
  }
  const auto write = [&] {
    RecordFile file;
    for (const auto& [name, value] : changed) {
      file.names_and_values.push_back(name);
      file.names_and_values.push_back(value);
    }
    const std::string fields = wire::encode_fields(file);
    return replace_file(AT_FDCWD, path_, sha256_hex(fields) + fields, 0600);
  };
  DSEC_CO_CHECK(co_await writer_.run(write));
  records_ = std::move(changed);
  ++version_;
  co_return true;
}

}  // namespace dsec::auth
