// Files and folders, streamed in and out.
#include "api/v1/routes.h"

namespace dsec::api::v1 {
namespace {

template <bool kUpload, bool kFolder>
struct TransferQuery {
  protocol::Transfer request{.upload = kUpload, .folder = kFolder};
  std::string step;
  std::string mode;

  Form form() {
    Form fields = {
        {"path", &request.path, "Absolute, or from the sandbox's workdir.", kPath, kRequired},
        {"user", &request.user, "The sandbox's own by default.", kName},
        step_field(step),
    };
    if (kUpload && !kFolder) {
      fields.push_back({"mode", &mode, "In octal.", {1, 5}});
    }
    return fields;
  }
};

Task<Result<>> upload(Call& call, protocol::Transfer& request, const std::string& step_name,
                      const std::string& mode) {
  if (!mode.empty()) {
    const auto bits = parse_number<uint16_t>(mode, 8);
    if (!bits || *bits > 07777) {
      co_return fail(Code::invalid_request, "\"mode\" must be octal, from 0 to 7777, not ",
                     quote(mode));
    }
    request.has_mode = true;
    request.mode = *bits;
  }
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(step_name);
  const PieceSource body = [&] { return call.exchange.read_some(); };
  DSEC_CO_TRY(replayed, co_await call.node.transfers().upload(sandbox, request, step, body));
  co_return co_await call.answer_empty(replayed);
}

Task<Result<>> download(Call& call, const protocol::Transfer& request,
                        const std::string& step_name) {
  DSEC_CO_TRY(sandbox, co_await call.sandbox());
  const Step step = call.step(step_name);
  const PieceSink body = content_sink(call, request.folder);
  co_return co_await call.node.transfers().download(sandbox, request, step, body);
}

template <class Query>
Task<Result<>> transfer(Call& call) {
  Query query;
  DSEC_CO_CHECK(call.read_query(query.form()));
  if (query.request.upload) {
    co_return co_await upload(call, query.request, query.step, query.mode);
  }
  co_return co_await download(call, query.request, query.step);
}

using PutFile = TransferQuery<true, false>;
using GetFile = TransferQuery<false, false>;
using PutFolder = TransferQuery<true, true>;
using GetFolder = TransferQuery<false, true>;

constexpr Route kFileRoutes[] = {
    {"PUT", "/v1/sandboxes/{id}/files", transfer<PutFile>, "Write a file", 204, "", nullptr,
     form_of<PutFile>, kOctets},
    {"GET", "/v1/sandboxes/{id}/files", transfer<GetFile>, "Read a file", 200, kOctets, nullptr,
     form_of<GetFile>},
    {"PUT", "/v1/sandboxes/{id}/folders", transfer<PutFolder>, "Unpack a tar into a folder", 204,
     "", nullptr, form_of<PutFolder>, kTar},
    {"GET", "/v1/sandboxes/{id}/folders", transfer<GetFolder>, "Read a folder as a tar", 200, kTar,
     nullptr, form_of<GetFolder>},
};

}  // namespace

PieceSink content_sink(Call& call, bool is_folder) {
  const auto begun = std::make_shared<bool>();
  return [&call, is_folder, begun](std::string_view piece, bool replayed) -> Task<Result<>> {
    if (!std::exchange(*begun, true)) {
      http::Head head = head_of(200, is_folder ? kTar : kOctets, replayed);
      // A browser can open a signed URL, on the console's origin.
      head.headers.emplace_back("X-Content-Type-Options", "nosniff");
      DSEC_CO_CHECK(co_await call.exchange.begin(head));
    }
    if (piece.empty()) {
      co_return co_await call.exchange.finish();
    }
    co_return co_await call.exchange.write(piece);
  };
}

std::span<const Route> file_routes() { return kFileRoutes; }

}  // namespace dsec::api::v1
