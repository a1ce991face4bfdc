// The file-system service, but for watching.
#include "api/e2b/envd/builtin_calls.h"
#include "api/e2b/envd/rpc.h"

namespace dsec::api::e2b {
namespace {

constexpr Range kAnyPath{0, 4095};

Task<Result<>> answer_with_entry(Call& call, std::vector<std::string> argv) {
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_TRY(entry, co_await files.run_for_one(std::move(argv)));
  json::object answer{{"entry", entry_view(entry)}};
  co_return co_await call.answer(200, std::move(answer));
}

Task<Result<>> act_on_path(Call& call, const char* builtin) {
  std::vector<std::string> argv = {builtin, ""};
  const Form form = {{"path", &argv[1], "", kAnyPath}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  co_return co_await answer_with_entry(call, argv);
}

Task<Result<>> stat_entry(Call& call) { return act_on_path(call, "dsec:stat"); }
Task<Result<>> make_folder(Call& call) { return act_on_path(call, "dsec:mkdir"); }

Task<Result<>> move_entry(Call& call) {
  std::vector<std::string> argv = {"dsec:move", "", ""};
  const Form form = {{"source", &argv[1], "", {1, 4095}, kRequired},
                     {"destination", &argv[2], "", {1, 4095}, kRequired}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  co_return co_await answer_with_entry(call, argv);
}

Task<Result<>> remove_entry(Call& call) {
  std::vector<std::string> argv = {"dsec:remove", ""};
  const Form form = {{"path", &argv[1], "", {1, 4095}, kRequired}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  DSEC_CO_TRY(files, co_await files_of(call));
  DSEC_CO_CHECK(co_await files.run(argv));
  co_return co_await call.answer(200, json::object());
}

Task<Result<>> list_folder(Call& call) {
  std::string path;
  int64_t depth = 1;
  const Form form = {{"path", &path, "", kAnyPath}, {"depth", &depth, "", {0, UINT32_MAX}}};
  DSEC_CO_CHECK(co_await read_unary(call, form));
  DSEC_CO_TRY(files, co_await files_of(call));
  const std::vector<std::string> argv = {"dsec:list", path, cat(depth)};
  DSEC_CO_TRY(entries, co_await files.run(argv));
  json::object answer;
  json::array& views = answer["entries"].emplace_array();
  for (const json::object& entry : entries) {
    views.push_back(entry_view(entry));
  }
  co_return co_await call.answer(200, std::move(answer));
}

constexpr Route kEntryRoutes[] = {
    {"POST", "/filesystem.Filesystem/Stat", stat_entry},
    {"POST", "/filesystem.Filesystem/MakeDir", make_folder},
    {"POST", "/filesystem.Filesystem/Move", move_entry},
    {"POST", "/filesystem.Filesystem/Remove", remove_entry},
    {"POST", "/filesystem.Filesystem/ListDir", list_folder},
};

}  // namespace

std::span<const Route> entry_routes() { return kEntryRoutes; }

}  // namespace dsec::api::e2b
