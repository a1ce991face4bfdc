// The grammar of the commands that act on images, layers and the store.
#include "cli/grammar.h"

namespace dsec::cli {
namespace {

constexpr const char* kReplaceHelp = "Take the name from another image or layer";
constexpr const char* kUploadHelp = "Send local files, even if the server seems to be local";
constexpr const char* kTlsHelp = "--tls-verify=false allows plain HTTP and any certificate";
constexpr const char* kAuthFileHelp = "A containers-auth.json with the login";

Command image_import(Arguments& to) {
  ImportOptions& import = to.import;
  BulkOptions& bulk = to.bulk;
  const auto run = [&](Api& api) -> Result<int> {
    if (bulk.list) {
      return bulk_import_command(api, bulk, import);
    }
    import.source = to.images.source.value();
    import.name = to.images.name.value();
    DSEC_CHECK(import_command(api, import));
    return 0;
  };
  const auto misuse = [&]() -> const char* {
    if (bulk.list) {
      return to.images.source ? "--from-list takes the place of SOURCE and NAME" : nullptr;
    }
    if (bulk.jobs || bulk.rate_limit_wait_s) {
      return "--jobs and --rate-limit-wait need --from-list";
    }
    return to.images.name ? nullptr : "give SOURCE and NAME, or --from-list FILE";
  };
  return {"image import",
          "Store an image under a name",
          {{"SOURCE", &to.images.source, "",
            "docker://REF, oci:DIR, oci-archive:FILE, docker-archive:FILE, docker-daemon:REF, "
            "a root file system's tar, a folder, or - for a tar on standard input"},
           {"NAME", &to.images.name, "", "The name to store it under"},
           {"--replace", &import.replace, "", kReplaceHelp},
           {"--upload", &import.upload, "", kUploadHelp},
           {"--creds", &import.creds, "USER:PASS", "A registry login"},
           {"--authfile", &import.authfile, "FILE", kAuthFileHelp, {}, "--creds"},
           {"--tls-verify", &import.tls_verify, "", kTlsHelp},
           {"--from-list", &bulk.list, "FILE", "Lines of SOURCE [NAME]; - is standard input"},
           {"-j,--jobs", &bulk.jobs, "COUNT", "Imports of the list at once (default 4)", {{1, 64}}},
           {"--rate-limit-wait",
            &bulk.rate_limit_wait_s,
            "SECONDS",
            "How long a registry may keep limiting requests (default 28800)",
            {{0, 30 * 86400}}}},
          with_server(to, run),
          misuse};
}

Command image_build(Arguments& to) {
  BuildOptions& build = to.build;
  const auto misuse = [&]() -> const char* {
    const bool named_once = to.images.name.has_value() != to.images.tag.has_value();
    return named_once ? nullptr : "give one name: CONTEXT NAME, or -t NAME CONTEXT";
  };
  return {"image build",
          "Build an image from a Dockerfile, on this machine",
          {{"CONTEXT", &build.context, "", "The folder that COPY reads"},
           {"NAME", &to.images.name, "", "The name to store it under"},
           {"-t,--tag", &to.images.tag, "NAME", "The name, as Docker takes it"},
           {"-f,--file", &build.file, "FILE", "Default: CONTEXT's Containerfile or Dockerfile"},
           {"--build-arg", &build.build_args, "NAME[=VALUE]", "Set an ARG, or pass your value on"},
           {"--target", &build.target, "STAGE", "Stop at this stage"},
           {"--no-cache", &build.no_cache, "", "Run every step again"},
           {"--cache-size",
            &build.cache_size_mb,
            "MB",
            "Empty the build cache afterwards if it is larger (default 20480)",
            {{0, 1e9}}},
           {"--replace", &build.replace, "", kReplaceHelp},
           {"--authfile", &build.authfile, "FILE", kAuthFileHelp},
           {"--tls-verify", &build.tls_verify, "", kTlsHelp}},
          with_server(to,
                      [&](Api& api) {
                        build.name = to.images.name ? *to.images.name : to.images.tag.value();
                        return build_command(api, build);
                      }),
          misuse};
}

std::function<const char*()> needs_names(const Arguments& to) {
  return [&] { return to.images.names.empty() ? "NAME is required" : nullptr; };
}

Command image_verify(Arguments& to) {
  ImageOptions& images = to.images;
  return {"image verify",
          "Read images from the store, and check every byte",
          {{"NAME", &images.names, "", "The images or layers"},
           {"--all", &images.all, "", "Every image and layer"}},
          as_client(to, [&](Api& api) { return image_verify_command(api, images); }),
          [&] { return images.all == images.names.empty() ? nullptr : "give names, or --all"; }};
}

Command image_warm(Arguments& to) {
  ImageOptions& images = to.images;
  return {"image warm",
          "Fetch what images' sandboxes read first into the server's cache",
          {{"NAME", &images.names, "", "The images or layers"},
           {"--from-list", &images.list, "FILE", "The names in a list for \"image import\""},
           {"--all", &images.all, "", "Fetch every byte of them"},
           node_option(to)},
          as_client_of_node(to, [&](Api& api) { return image_warm_command(api, images); }),
          [&] {
            return images.names.empty() && !images.list ? "give names, or --from-list" : nullptr;
          }};
}

Command layer_import(Arguments& to) {
  ImportOptions& import = to.import;
  const auto run = [&](Api& api) {
    import.is_layer = true;
    return import_command(api, import);
  };
  return {"layer import",
          "Store a folder or tar as a layer",
          {{"SOURCE", &import.source, "", "A folder, a tar, or - for a tar on standard input"},
           {"NAME", &import.name, "", "The name to store it under"},
           {"--at", &import.at, "PATH", "Where its files appear in a sandbox (default /)"},
           {"--replace", &import.replace, "", kReplaceHelp},
           {"--upload", &import.upload, "", kUploadHelp}},
          as_client(to, run)};
}

Command inspect(Arguments& to, const char* name, const char* summary) {
  const auto run = [&](Api& api) {
    return image_inspect_command(api, to.images.reference, to.list.json);
  };
  return {name,
          summary,
          {{"NAME", &to.images.reference, "", "NAME or NAME@DIGEST"}, json_flag(to)},
          as_client(to, run)};
}

Command gc(Arguments& to, const char* name) {
  return {name,
          "Free the layers, mounts and cached bytes that nothing needs",
          {{"--dry-run", &to.gc.dry_run, "", "Only say what would be freed"},
           {"--empty-cache", &to.gc.empty_cache, "", "Empty this node's cache too"},
           {"--forget-node", &to.gc.forget_node, "ID", "Release what a node that is gone held"},
           node_option(to),
           json_flag(to)},
          as_client_of_node(to, [&](Api& api) { return gc_command(api, to.gc, to.list.json); })};
}

Command check_store(Arguments& to) {
  StoreCheckOptions& check = to.store_check;
  return {"store check",
          "Test whether a folder or bucket can be a store; needs no server",
          {{"LOCATION", &check.location, "", "DIR or s3://BUCKET/PREFIX"},
           {"--second", &check.second, "PATH", "The same store, through another mount"},
           {"--config", &check.config, "FILE", "A server's config file, for its S3 settings"},
           {"--json", &check.json, "", "Print JSON"}},
          [&] { return store_check(check); }};
}

}  // namespace

std::vector<Command> image_grammar(Arguments& to) {
  ImageOptions& images = to.images;
  const Parameter names{"NAME", &images.names, "", "NAME, or NAME@DIGEST for an earlier content"};
  return {
      {"image", "Import, build, list and remove images"},
      image_import(to),
      image_build(to),
      {"image ls",
       "List images and layers",
       {json_flag(to)},
       as_client(to, [&](Api& api) { return image_ls_command(api, to.list.json); })},
      inspect(to, "image inspect", "Show an image's settings and layers"),
      {"image rm",
       "Forget images' names",
       {names},
       as_client(to, [&](Api& api) { return image_rm_command(api, images.names); }),
       needs_names(to)},
      image_verify(to),
      {"image export",
       "Write an image as an OCI archive",
       {{"NAME", &images.reference, "", "NAME or NAME@DIGEST"},
        {"FILE", &images.file, "", "Where to write it; - is standard output"}},
       with_server(
           to, [&](Api& api) { return image_export_command(api, images.reference, images.file); })},
      image_warm(to),
      gc(to, "image gc"),
      {"layer", "Import, list and remove layers"},
      layer_import(to),
      {"layer ls",
       "List layers",
       {json_flag(to)},
       as_client(to, [&](Api& api) { return layer_ls_command(api, to.list.json); })},
      inspect(to, "layer inspect", "Show a layer's digests and sizes"),
      {"layer rm",
       "Forget layers' names",
       {names},
       as_client(to, [&](Api& api) { return layer_rm_command(api, images.names); }),
       needs_names(to)},
      gc(to, "gc"),
      {"store", "Show or test the store of images"},
      {"store status",
       "Show the server's store and cache",
       {node_option(to), json_flag(to)},
       as_client_of_node(to, [&](Api& api) { return store_status_command(api, to.list.json); })},
      check_store(to),
  };
}

}  // namespace dsec::cli
