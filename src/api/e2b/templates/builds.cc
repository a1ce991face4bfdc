#include "api/e2b/templates/builds.h"

#include <unistd.h>

#include <algorithm>

#include "api/e2b/errors.h"
#include "api/e2b/gunzip.h"
#include "base/crypto.h"
#include "http/parser.h"
#include "os/file.h"

namespace dsec::api::e2b::templates {
namespace {

constexpr size_t kLongestLine = 4 * kKiB;
constexpr size_t kMostOutput = 512 * kKiB;

constexpr uint64_t kLargestUpload = 4 * kGiB;
constexpr uint64_t kMostUploadBytes = 16 * kGiB;
constexpr size_t kMostUploads = 2048;

constexpr ptrdiff_t kMostOpenInProject = 64;
constexpr ptrdiff_t kMostOpen = 256;
constexpr size_t kMostRemembered = 512;
constexpr Duration kStartPatience = 10min;

struct Holdings {
  std::vector<BuildPtr> builds;
  size_t uploads = 0;
  uint64_t upload_bytes = 0;
};

Holdings& holdings() {
  static Holdings held;
  return held;
}

bool is_open(const BuildPtr& build) { return !build->ended.is_set(); }

Task<> end_if_never_started(BuildPtr build) {
  while (build->inbox) {
    if (build->inbox->receiving == 0 && Clock::now() > build->inbox->used_at + kStartPatience) {
      build->end(fail(Code::request_timeout, "the build was not started within ",
                      kStartPatience / 1min, " minutes of its last upload"));
    }
    co_await build->ended.wait(after(10s));
  }
}

Failure upload_too_large() {
  return fail(Code::too_large, "the archive of one COPY may be ", kLargestUpload / kGiB,
              " GiB long; split it, or leave files out with .dockerignore");
}

Failure too_many_uploads() {
  return fail(Code::no_capacity, "this node holds its most of builds' files, ", kMostUploads,
              " archives or ", kMostUploadBytes / kGiB, " GiB; try again");
}

}  // namespace

void BuildLog::enter(std::string step) {
  end_output_line();
  step_ = std::move(step);
}

void BuildLog::note(std::string_view level, std::string_view text) {
  end_output_line();
  lines_.push_back({unix_millis(), level, step_, to_utf8(text.substr(0, kLongestLine))});
}

void BuildLog::add_output(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size() && output_bytes_ <= kMostOutput; ++at) {
    const bool is_end = bytes[at] == '\n' || bytes[at] == '\r';
    if (!is_end) {
      partial_ += bytes[at];
    }
    if (is_end || partial_.size() == kLongestLine) {
      end_output_line();
    }
  }
}

void BuildLog::end_output_line() {
  if (partial_.empty()) {
    return;
  }
  lines_.push_back({unix_millis(), "info", step_, to_utf8(std::exchange(partial_, ""))});
  output_bytes_ += lines_.back().text.size() + sizeof(Line);
  if (output_bytes_ > kMostOutput) {
    lines_.push_back({unix_millis(), "warn", step_, "The log is full; further output is dropped"});
  }
}

Upload::Upload(Images& images, std::shared_ptr<Fd> file) : images_(images), file_(std::move(file)) {
  ++holdings().uploads;
}

Upload::~Upload() {
  --holdings().uploads;
  holdings().upload_bytes -= size_;
}

Task<Result<std::shared_ptr<Upload>>> Upload::receive(Call& call) {
  if (call.exchange.request().content_length.value_or(0) > kLargestUpload) {
    co_return upload_too_large();
  }
  if (holdings().uploads >= kMostUploads) {
    co_return too_many_uploads();
  }
  Images& images = call.node.images();
  DSEC_CO_TRY(file, images.make_spool());
  auto upload = std::make_shared<Upload>(images, file);
  while (true) {
    DSEC_CO_TRY(piece, co_await call.exchange.read_some());
    if (piece.empty()) {
      co_return upload;
    }
    upload->first_bytes_ += piece.substr(0, 2 - upload->first_bytes_.size());
    upload->size_ += piece.size();
    holdings().upload_bytes += piece.size();
    if (upload->size_ > kLargestUpload || holdings().upload_bytes > kMostUploadBytes) {
      co_return upload->size_ > kLargestUpload ? upload_too_large() : too_many_uploads();
    }
    const auto write = [&] { return write_all(file->get(), piece); };
    if (const auto written = co_await images.spoolers().run(write); !written) {
      co_return Failure(images.store().explain(written.error()));
    }
  }
}

// Several builds may be reading it, so the file's own position is of no use.
Task<Result<std::string_view>> Upload::read_at(uint64_t& offset, std::string& buffer) const {
  const auto read_piece = [&]() -> Result<std::string_view> {
    const ssize_t count =
        pread(file_->get(), buffer.data(), buffer.size(), static_cast<off_t>(offset));
    DSEC_SYS(count, "read an upload");
    offset += static_cast<uint64_t>(count);
    return std::string_view(buffer.data(), static_cast<size_t>(count));
  };
  co_return co_await images_.spoolers().run(read_piece);
}

PieceSource Upload::read() const {
  PieceSource stored = [this, offset = uint64_t{0},
                        buffer = std::string(protocol::kLargestChunk, '\0')]() mutable {
    return read_at(offset, buffer);
  };
  return first_bytes_ == "\x1f\x8b" ? gunzipped(std::move(stored)) : stored;
}

void Build::end(const Result<>& outcome) {
  state = outcome ? State::ready : State::error;
  if (!outcome) {
    failure = text_at(plain_error(outcome.error(), Face::control), "message");
    log.note("error", failure);
  }
  inbox.reset();
  ended.set();
}

const std::vector<BuildPtr>& all_builds() { return holdings().builds; }

Result<> admit(const BuildPtr& build) {
  std::vector<BuildPtr>& builds = holdings().builds;
  const auto is_of_project = [&](const BuildPtr& other) {
    return is_open(other) && other->project == build->project;
  };
  if (std::ranges::count_if(builds, is_of_project) >= kMostOpenInProject) {
    return fail(Code::quota_exceeded, "the project has ", kMostOpenInProject,
                " unfinished builds; wait for one, or delete its template");
  }
  if (std::ranges::count_if(builds, is_open) >= kMostOpen) {
    return fail(Code::no_capacity, "this node has ", kMostOpen, " unfinished builds; try again");
  }
  if (builds.size() >= kMostRemembered) {
    builds.erase(std::ranges::find_if_not(builds, is_open));
  }
  const auto sibling = std::ranges::find_if(builds, [&](const BuildPtr& other) {
    return other->inbox && is_of_project(other) && other->name == build->name;
  });
  build->inbox = sibling != builds.end() ? (*sibling)->inbox
                                         : std::make_shared<Inbox>(build->id(), random_hex(32));
  build->inbox->used_at = Clock::now();
  builds.push_back(build);
  spawn(end_if_never_started(build));
  return {};
}

}  // namespace dsec::api::e2b::templates
