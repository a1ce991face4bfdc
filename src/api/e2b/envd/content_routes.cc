// The in-sandbox API's plain HTTP: files' contents, and its health.
#include "api/e2b/envd/builtin_calls.h"
#include "api/e2b/envd/multipart.h"
#include "api/e2b/gunzip.h"
#include "api/e2b/reach.h"
#include "api/v1/routes.h"
#include "http/parser.h"

namespace dsec::api::e2b {
namespace {

struct ContentQuery {
  std::string path;
  std::string user;
  std::string signature;  // Checked before the request gets here.

  Form form(bool needs_path) {
    return {{"path", &path, "", v1::kPath, needs_path},
            {"username", &user, "", v1::kName},
            {"signature", &signature},
            {"signature_expiration", &signature}};
  }
};

Task<Result<>> report_health(Call& call) {
  DSEC_CO_TRY(sandbox, co_await running_sandbox(call));
  co_await call.node.sandboxes().check_alive(sandbox);
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  co_return co_await call.answer_empty();
}

Task<Result<>> read_content(Call& call) {
  ContentQuery query;
  DSEC_CO_CHECK(call.read_query(query.form(kRequired)));
  DSEC_CO_TRY(sandbox, co_await running_sandbox(call));
  const Files files{call, sandbox, query.user};
  DSEC_CO_TRY(path, co_await files.absolute(query.path));
  const protocol::Transfer request{.path = path, .user = query.user};
  const Step step = call.step("");
  const PieceSink sink = v1::content_sink(call, false);
  co_return co_await call.node.transfers().download(sandbox, request, step, sink);
}

// As NAME=VALUE, for "dsec:annotate".
std::vector<std::string> metadata_in(const http::Fields& headers) {
  constexpr std::string_view kStart = "X-Metadata-";
  std::vector<std::string> attributes;
  for (const auto& [name, value] : headers) {
    if (http::equal_ignoring_case(name.substr(0, kStart.size()), kStart)) {
      attributes.push_back(
          cat(kMetadataPrefix, lower_case(name.substr(kStart.size())), '=', value));
    }
  }
  return attributes;
}

Task<Result<json::object>> write_one(const Files& files, std::string name,
                                     const PieceSource& source) {
  if (name.empty() || name.size() > 4095 || name.find('\0') != std::string::npos) {
    co_return fail(Code::invalid_request, "a file needs a path of 1 to 4095 bytes, without NUL");
  }
  DSEC_CO_TRY(path, co_await files.absolute(std::move(name)));
  const protocol::Transfer request{.upload = true, .path = path, .user = files.user};
  const Step step = files.call.step("");
  DSEC_CO_CHECK(co_await files.call.node.transfers().upload(files.sandbox, request, step, source));
  json::object written{
      {"name", to_utf8(last_name_of(path))}, {"path", to_utf8(path)}, {"type", "file"}};
  if (auto argv = metadata_in(files.call.exchange.request().headers); !argv.empty()) {
    argv.insert(argv.begin(), {"dsec:annotate", path});
    DSEC_CO_TRY(entry, co_await files.run_for_one(std::move(argv)));
    written["metadata"] = entry_view(entry).at("metadata");
  }
  co_return written;
}

Task<Result<MultipartReader::Piece>> next_piece(MultipartReader& reader, const PieceSource& body) {
  while (true) {
    DSEC_CO_TRY(piece, reader.next());
    if (piece.kind != MultipartReader::Kind::needs_more) {
      co_return std::move(piece);
    }
    DSEC_CO_TRY(bytes, co_await body());
    if (bytes.empty()) {
      co_return fail(Code::invalid_request, "the multipart body lacks its last boundary");
    }
    reader.feed(bytes);
  }
}

Task<Result<json::array>> write_parts(const Files& files, const std::string& path,
                                      MultipartReader& reader, const PieceSource& body) {
  constexpr size_t kMostParts = 10'000;
  std::string held;
  const PieceSource content = [&]() -> Task<Result<std::string_view>> {
    DSEC_CO_TRY(piece, co_await next_piece(reader, body));
    held = std::move(piece.text);
    co_return held;
  };
  json::array written;
  while (true) {
    DSEC_CO_TRY(piece, co_await next_piece(reader, body));
    if (piece.kind == MultipartReader::Kind::end) {
      co_return written;
    }
    if (written.size() == (path.empty() ? kMostParts : 1)) {
      co_return fail(Code::invalid_request, "a request may have ", kMostParts,
                     " files, or one if it has a path");
    }
    DSEC_CO_TRY(one, co_await write_one(files, path.empty() ? piece.text : path, content));
    written.emplace_back(std::move(one));
  }
}

Task<Result<>> write_content(Call& call) {
  ContentQuery query;
  DSEC_CO_CHECK(call.read_query(query.form(false)));
  DSEC_CO_TRY(sandbox, co_await running_sandbox(call));
  const Files files{call, sandbox, query.user};
  PieceSource body = [&] { return call.exchange.read_some(); };
  if (const std::string_view coding = call.exchange.header("Content-Encoding"); coding == "gzip") {
    body = gunzipped(std::move(body));
  } else if (!coding.empty() && coding != "identity") {
    co_return not_offered("any Content-Encoding but gzip");
  }
  json::value written = json::array();
  if (const auto boundary = boundary_in(call.exchange.header("Content-Type"))) {
    MultipartReader reader(*boundary);
    DSEC_CO_TRY(parts, co_await write_parts(files, query.path, reader, body));
    written = std::move(parts);
  } else {
    DSEC_CO_TRY(one, co_await write_one(files, query.path, body));
    written.get_array().emplace_back(std::move(one));
  }
  co_return co_await answer_with(call, 200, written);
}

constexpr Route kContentRoutes[] = {
    {"GET", "/health", report_health},
    {"GET", "/files", read_content},
    {"POST", "/files", write_content},
};

}  // namespace

std::span<const Route> content_routes() { return kContentRoutes; }

}  // namespace dsec::api::e2b
