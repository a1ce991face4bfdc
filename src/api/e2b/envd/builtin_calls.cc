#include "api/e2b/envd/builtin_calls.h"

#include <algorithm>

#include "api/e2b/envd/rpc.h"
#include "api/e2b/reach.h"
#include "api/v1/json_values.h"

namespace dsec::api::e2b {
namespace {

constexpr uint64_t kLargestListing = 4 * kMiB;
constexpr ptrdiff_t kMostEntries = 20'000;

std::string permissions_of(char kind, int64_t mode) {
  std::string letters = cat(kind, "rwxrwxrwx");
  for (size_t bit = 0; bit < 9; ++bit) {
    if ((mode >> bit & 1) == 0) {
      letters[9 - bit] = '-';
    }
  }
  return letters;
}

}  // namespace

Error builtin_failure(protocol::Outcome outcome, uint8_t exit_code, std::string_view complaint) {
  if (outcome != protocol::Outcome::exited) {
    return {Code::transfer_interrupted,
            "the sandbox killed or stalled the work on its files, or has no memory left for it"};
  }
  const Code code = exit_code == ENOENT                          ? Code::not_found
                    : exit_code == EEXIST                        ? Code::name_exists
                    : exit_code == EACCES || exit_code == EPERM  ? Code::forbidden
                    : exit_code == ENOSPC || exit_code == EDQUOT ? Code::disk_limit_exceeded
                                                                 : Code::invalid_request;
  return {code, std::string(trim(complaint.substr(0, kKiB)))};
}

Task<Result<std::vector<json::object>>> Files::run(std::vector<std::string> argv) const {
  protocol::Run request{.program = program(std::move(argv)),
                        .timeout_ms = 600'000,
                        .max_output_bytes = kLargestListing};
  const Step step = call.step("");
  DSEC_CO_TRY(ran, co_await call.node.commands().run(sandbox, request, step));
  const protocol::Finished& result = ran.value;
  if (result.exit_code != 0) {
    co_return Failure(builtin_failure(result.outcome, result.exit_code, result.err));
  }
  if (result.truncated || result.out.size() > kLargestListing ||
      std::ranges::count(result.out, '\n') > kMostEntries) {
    co_return fail(Code::too_large, "a listing may have ", kMostEntries, " entries, in ",
                   kLargestListing / kMiB, " MiB; ask for less depth");
  }
  std::vector<json::object> objects;
  for (const std::string_view line : split(result.out, '\n')) {
    if (json::object object = object_in(line); object.contains("path")) {
      objects.push_back(std::move(object));
    }
  }
  co_return objects;
}

Task<Result<json::object>> Files::run_for_one(std::vector<std::string> argv) const {
  DSEC_CO_TRY(objects, co_await run(std::move(argv)));
  if (objects.size() != 1) {
    co_return fail(Code::transfer_interrupted, "the sandbox disturbed the work on its files");
  }
  co_return std::move(objects[0]);
}

Task<Result<std::string>> Files::absolute(std::string path) const {
  if (path.starts_with('/')) {
    co_return path;
  }
  std::vector<std::string> argv = {"dsec:resolve", std::move(path)};
  DSEC_CO_TRY(resolved, co_await run_for_one(std::move(argv)));
  co_return text_at(resolved, "path");
}

Task<Result<Files>> files_of(Call& call) {
  DSEC_CO_TRY(user, user_of(call));
  DSEC_CO_TRY(sandbox, co_await running_sandbox(call));
  co_return Files{call, sandbox, user};
}

std::string last_name_of(std::string_view path) {
  return path == "/" ? "/" : std::string(path.substr(path.rfind('/') + 1));
}

json::object entry_view(const json::object& entry) {
  constexpr int64_t kLatestTime = 253'402'300'799'000;  // The end of the year 9999.
  const std::string path = text_at(entry, "path");
  const std::string type = text_at(entry, "type");
  const std::string target = text_at(entry, "target");
  const int64_t mode = number_in(entry, "mode") & 0777;
  json::object metadata;
  for (const auto& [name, value] : object_at(entry, "attributes")) {
    if (std::string_view(name).starts_with(kMetadataPrefix) && value.is_string()) {
      metadata[name.substr(kMetadataPrefix.size())] = value;
    }
  }
  const char kind = !target.empty() ? 'L' : type == "folder" ? 'd' : '-';
  json::object view{{"name", last_name_of(path)},
                    {"path", path},
                    {"type", type == "folder" ? "FILE_TYPE_DIRECTORY"
                             : type == "link" ? "FILE_TYPE_SYMLINK"
                                              : "FILE_TYPE_FILE"},
                    {"size", cat(number_in(entry, "size"))},
                    {"mode", mode},
                    {"permissions", permissions_of(kind, mode)},
                    {"owner", text_at(entry, "owner")},
                    {"group", text_at(entry, "group")},
                    {"modifiedTime", v1::timestamp(std::clamp<int64_t>(
                                         number_in(entry, "modified_ms"), 0, kLatestTime))},
                    {"metadata", std::move(metadata)}};
  if (!target.empty()) {
    view["symlinkTarget"] = target;
    view["isSymlink"] = true;
  }
  return view;
}

}  // namespace dsec::api::e2b
