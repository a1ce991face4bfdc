#include "cli/grammar.h"

#include "cli/api_client.h"

namespace dsec::cli {

Action with_server(const Arguments& arguments, std::function<Result<int>(Api&)> run) {
  return [&arguments, run = std::move(run)]() -> Result<int> {
    DSEC_TRY(credentials, find_credentials(arguments.server.state_dir));
    DSEC_TRY(api, Api::connect(std::move(credentials)));
    return run(api);
  };
}

Action as_client(const Arguments& arguments, std::function<Result<>(Api&)> act) {
  return with_server(arguments, [act = std::move(act)](Api& api) -> Result<int> {
    DSEC_CHECK(act(api));
    return 0;
  });
}

Parameter json_flag(Arguments& to) { return {"--json", &to.list.json, "", "Print JSON"}; }

std::vector<Parameter> joined(std::vector<Parameter> first, const std::vector<Parameter>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Command> server_grammar(Arguments& to) {
  ServeOptions& server = to.server;
  const Parameter config{"--config", &server.config, "FILE", "A TOML config file"};
  return {
      {"serve",
       "Run the server, in the foreground",
       {{"--listen", &server.listen, "HOST:PORT",
         "Default 127.0.0.1:7420; port 0 picks a free one"},
        {"--node", &server.node, "NAME", "This node's name (default: the host name)"},
        {"--store", &server.store, "DIR|s3://BUCKET/PREFIX",
         "Keep images in a store that other servers can share"},
        {"--etcd", &server.etcd, "URL[,URL]",
         "Be a node of the cluster that this etcd has; needs --store"},
        {"--advertise", &server.advertise, "URL", "Where other nodes reach this one"},
        {"--log-format", &server.log_format, "FORMAT",
         "How the server logs: text (default) or json"},
        {"--sandbox-fusion", &server.sandbox_fusion, "HOST:PORT",
         "Serve SandboxFusion's /run_code there, with no key"},
        {"--sandbox-fusion-image", &server.sandbox_fusion_image, "NAME",
         "The image that its code runs in (default: base)"},
        config},
       [&] { return serve(server); }},
      {"down", "End the server and every sandbox", {config}, [&] { return down(server); }},
      {"doctor", "Check what this machine supports", {config}, [&] { return doctor(server); }},
  };
}

}  // namespace dsec::cli
