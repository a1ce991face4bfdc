#include "auth/names.h"

#include <algorithm>

#include "base/crypto.h"

namespace dsec::auth {
namespace {

constexpr std::string_view kRootName = "root";
// No UTF-8 has this byte, and so no job's name.
constexpr char kJobMark = '\xff';
constexpr std::string_view kImageMark = "project+";
// A recording's name is a part of a store's key, so its project is there as a hash.
constexpr std::string_view kRecordingMark = "project.";
constexpr size_t kRecordingScope = kRecordingMark.size() + 17;

bool is_name_part(std::string_view part) {
  return !part.empty() && part.size() <= 40 && !part.starts_with('-') &&
         part.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string_view::npos;
}

bool has_recording_scope(std::string_view name) {
  return name.starts_with(kRecordingMark) && name.size() > kRecordingScope &&
         name.find_first_not_of("0123456789abcdef", kRecordingMark.size()) == kRecordingScope - 1;
}

}  // namespace

Result<std::string> parse_project(std::string_view text) {
  if (text == kRootName) {
    return std::string();
  }
  const auto parts = split(text, '/');
  if (text.empty() || parts.size() > 8 || !std::ranges::all_of(parts, is_name_part) ||
      parts.front() == kRootName) {
    return fail(
        Code::invalid_request, "a project's name is like \"team\" or \"team/evals\": up to 8 ",
        "parts of up to 40 lower-case letters, digits, - and _, with no \"root/\" in front; not ",
        quote(text));
  }
  return std::string(text);
}

std::string_view shown_project(std::string_view project) {
  return project.empty() ? kRootName : project;
}

bool is_within(std::string_view project, std::string_view other) {
  return other.empty() || (project.starts_with(other) &&
                           (project.size() == other.size() || project[other.size()] == '/'));
}

std::string_view parent_of(std::string_view project) {
  const size_t slash = project.rfind('/');
  return project.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view top_of(std::string_view project) { return project.substr(0, project.find('/')); }

std::string scope_job(std::string_view project, std::string_view name) {
  return project.empty() ? std::string(name) : cat(project, kJobMark, name);
}

Scoped split_job(std::string_view job) {
  const size_t mark = job.find(kJobMark);
  return mark == std::string_view::npos ? Scoped{"", job}
                                        : Scoped{job.substr(0, mark), job.substr(mark + 1)};
}

Result<std::string> scope_image(std::string_view project, std::string_view name) {
  if (name.starts_with(kImageMark)) {
    return fail(Code::invalid_request, "an image's name must not start with ", quote(kImageMark));
  }
  return project.empty() ? std::string(name) : cat(kImageMark, project, '+', name);
}

Scoped split_image(std::string_view image) {
  const size_t end = image.find('+', kImageMark.size());
  if (!image.starts_with(kImageMark) || end == std::string_view::npos) {
    return {"", image};
  }
  return {image.substr(0, end).substr(kImageMark.size()), image.substr(end + 1)};
}

Result<std::string> scope_recording(std::string_view project, std::string_view name) {
  if (has_recording_scope(name)) {
    return fail(Code::invalid_request, "a recording's name must not be ", quote(kRecordingMark),
                " and a hash");
  }
  return project.empty() || name.empty()
             ? std::string(name)
             : cat(kRecordingMark, sha256_hex(project).substr(0, 16), '.', name);
}

std::string_view shown_recording(std::string_view recording) {
  return recording.substr(has_recording_scope(recording) ? kRecordingScope : 0);
}

}  // namespace dsec::auth
