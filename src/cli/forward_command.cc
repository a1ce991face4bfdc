// dsec forward: a sandbox's port as a local one, for programs that cannot send an API key.
#include "cli/grammar.h"
#include "cli/local_port.h"

namespace dsec::cli {
namespace {

struct ForwardedPorts {
  uint16_t local = 0;
  uint16_t inside = 0;
};

std::optional<ForwardedPorts> parse_ports(std::string_view text) {
  const auto parts = split(text, ':');
  const auto local = parse_number<uint16_t>(parts.front());
  const uint16_t inside = parse_number<uint16_t>(parts.back()).value_or(0);
  if (parts.size() > 2 || !local || inside == 0) {
    return std::nullopt;
  }
  return ForwardedPorts{*local, inside};
}

Result<int> forward_port(Api& api, const std::string& id, ForwardedPorts ports) {
  // Its answer may wait for the resume of a VM.
  const Call open{.method = "GET",
                  .path = {"sandboxes", id, "ports", cat(ports.inside), "tcp"},
                  .patience = kTypingPatience,
                  .headers = {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}}};
  // It makes no trial connection, since some services take only one.
  DSEC_TRY(sandbox, api.call({"GET", {"sandboxes", id}}));
  if (const std::string reason = text_at(sandbox, "stop_reason"); !reason.empty()) {
    return fail(Code::sandbox_stopped, "sandbox ", id, " has stopped (", reason, ")");
  }
  return serve_local_port(
      api, {.listen = cat("127.0.0.1:", ports.local),
            .open = open,
            .most_connections = 256,
            .client = "a connection",
            .warning = cat("any user of this machine can reach the sandbox's port ", ports.inside,
                           " through this one, until you press Ctrl-C")});
}

}  // namespace

std::vector<Command> port_grammar(Arguments& to) {
  const auto ports = std::make_shared<std::string>();
  const auto run = [&to, ports](Api& api) {
    return forward_port(api, to.sandbox_id, *parse_ports(*ports));
  };
  return {{"forward",
           "Offer a sandbox's port on 127.0.0.1, where any local user can reach it",
           {{"ID", &to.sandbox_id, "", "The sandbox"},
            {"PORTS", ports.get(), "", "[LOCAL:]PORT. LOCAL is PORT by default; 0 is any"}},
           with_server(to, run),
           [ports] {
             return parse_ports(*ports) ? nullptr : "give [LOCAL:]PORT, such as 8000 or 9000:80";
           }}};
}

}  // namespace dsec::cli
