#include "cli/replay/transfers.h"

#include "base/crypto.h"
#include "cli/display.h"
#include "cli/excerpts.h"

namespace dsec::cli {
namespace {

constexpr size_t kLongestDiffed = 16 * kMiB;
constexpr size_t kEmptyTarBytes = 1024;

// Measures what passes through it.
class Gauge {
 public:
  explicit Gauge(ByteSource source) : source_(std::move(source)) {}

  Result<std::string_view> next() {
    DSEC_TRY(piece, source_());
    hash_.update(piece);
    size_ += piece.size();
    return piece;
  }

  Result<> pour_into(const ByteSink& sink) {
    while (true) {
      DSEC_TRY(piece, next());
      if (piece.empty()) {
        return {};
      }
      DSEC_CHECK(sink(piece));
    }
  }

  uint64_t size() const { return size_; }
  // Call it once.
  std::string sha256() { return hash_.finish(); }

 private:
  ByteSource source_;
  Sha256 hash_;
  uint64_t size_ = 0;
};

struct File {
  uint64_t size = 0;
  std::string sha256;
  std::string start;  // All of it, if it is short enough for a diff.
};

Result<File> take_file(ByteSource source) {
  Gauge gauge(std::move(source));
  std::string start;
  DSEC_CHECK(gauge.pour_into([&](std::string_view piece) {
    start += piece.substr(0, kLongestDiffed - start.size());
    return ok();
  }));
  return File{gauge.size(), gauge.sha256(), std::move(start)};
}

std::string describe_content(uint64_t size, std::string_view sha256) {
  return cat(size, " B, SHA-256 ", format_phrase(sha256, Length::cut));
}

Failure content_is_missing(const LogEntry& entry) {
  const std::string size = format_size(size_at(*entry.result, "size_bytes"));
  if (!flag_at(*entry.result, "kept")) {
    return fail(Code::not_found, "its content (", size, ") was not kept; uploads are kept up to ",
                "history.max_file_mb, while the node has disk to spare");
  }
  return fail(Code::not_found, "its content (", size, ") is not in the export, and this server ",
              "does not have the log of sandbox ", quote(entry.sandbox),
              "; replay it on the server that does");
}

}  // namespace

Call ReplayedTransfers::call_for(const LogEntry& entry) const {
  Call call = replica_.to(entry.is_write() ? "PUT" : "GET",
                          {entry.kind.ends_with("folder") ? "folders" : "files"});
  for (const char* name : {"path", "user", "mode"}) {
    if (std::string value = text_at(entry.request, name); !value.empty()) {
      call.query.emplace_back(name, std::move(value));
    }
  }
  return call;
}

Result<ByteSource> ReplayedTransfers::open_content(const LogEntry& entry) {
  if (entry.result->contains("content_base64")) {
    auto bytes = from_base64(text_at(*entry.result, "content_base64"));
    if (!bytes) {
      return fail(Code::invalid_request, R"(its "content_base64" is not base64)");
    }
    return ByteSource(
        [bytes = std::move(*bytes), given = false]() mutable -> Result<std::string_view> {
          return std::exchange(given, true) ? std::string_view() : bytes;
        });
  }
  if (!flag_at(*entry.result, "kept") || entry.sandbox.empty()) {
    return ByteSource();
  }
  // The server checks all of it before it sends the first byte.
  const auto opened = contents_.open(
      {.method = "GET",
       .path = {"sandboxes", entry.sandbox, "trajectory", cat(entry.index), "content"},
       .patience = 1h});
  if (!opened && opened.error().code == Code::not_found) {
    return ByteSource();
  }
  DSEC_CHECK(opened);
  return ByteSource([this] { return contents_.read_some(); });
}

Result<Observation> ReplayedTransfers::write(const LogEntry& entry) {
  Call call = call_for(entry);
  call.query.emplace_back("step", unique_name());
  if (!entry.succeeded()) {
    // It was refused whatever its content, which the log therefore lacks.
    call.bytes.assign(entry.kind == "write_folder" ? kEmptyTarBytes : 0, '\0');
    DSEC_TRY(reply, replica_.send(call));
    return Observation{compare_errors(entry, reply.refusal)};
  }
  DSEC_TRY(content, open_content(entry));
  if (!content) {
    return content_is_missing(entry);
  }
  Gauge gauge(std::move(content));
  if (entry.result->contains("content_base64")) {
    // Unlike a stream, this can be sent again.
    DSEC_TRY(bytes, gauge.next());
    call.bytes = bytes;
  } else {
    call.write_body = [&](const http::BodySink& sink) { return gauge.pour_into(sink); };
  }
  DSEC_TRY(reply, replica_.send(call));
  Observation seen{compare_errors(entry, reply.refusal)};
  if (!reply.refusal && gauge.sha256() != text_at(*entry.result, "sha256")) {
    seen.doubt = "its content in the log is not what was written, as when a key in it is masked";
  }
  return seen;
}

Result<Observation> ReplayedTransfers::read(const LogEntry& entry) {
  DSEC_TRY(refusal, replica_.open(call_for(entry)));
  if (refusal || !entry.succeeded()) {
    if (!refusal) {
      replica_.api().hang_up();
    }
    return Observation{compare_errors(entry, refusal)};
  }
  return entry.kind == "read_folder" ? compare_folder(entry) : compare_file(entry);
}

Result<Observation> ReplayedTransfers::compare_file(const LogEntry& entry) {
  DSEC_TRY(replayed, take_file([&] { return replica_.api().read_some(); }));
  const std::string logged_hash = text_at(*entry.result, "sha256");
  if (replayed.sha256 == logged_hash) {
    return Observation{};
  }
  Difference difference =
      differing("file", describe_content(size_at(*entry.result, "size_bytes"), logged_hash),
                describe_content(replayed.size, replayed.sha256));
  DSEC_TRY(content, open_content(entry));
  if (content) {
    DSEC_TRY(logged, take_file(std::move(content)));
    // A key that is masked in the log is masked in all that the replay has written, too.
    if (logged.sha256 == replayed.sha256) {
      return Observation{};
    }
    if (std::max(logged.size, replayed.size) <= kLongestDiffed) {
      difference += "content:\n" + format_diff(logged.start, replayed.start);
    }
  }
  return Observation{std::move(difference)};
}

// A tar has the times of its files, so its hash seldom comes out the same.
Result<Observation> ReplayedTransfers::compare_folder(const LogEntry& entry) {
  Gauge gauge([&] { return replica_.api().read_some(); });
  DSEC_TRY(replayed, list_archive([&] { return gauge.next(); }));
  if (gauge.sha256() == text_at(*entry.result, "sha256")) {
    return Observation{};
  }
  DSEC_TRY(content, open_content(entry));
  if (content) {
    DSEC_TRY(logged, list_archive(content));
    const std::string diff = format_diff(logged, replayed);
    return Observation{diff.empty() ? "" : "folder:\n" + diff};
  }
  const uint64_t logged_size = size_at(*entry.result, "size_bytes");
  if (logged_size != gauge.size()) {
    return Observation{differing("tar", cat(logged_size, " B"), cat(gauge.size(), " B"))};
  }
  return Observation{.doubt = "the log lacks its tar, so only the size was compared"};
}

}  // namespace dsec::cli
