#include "cli/build_command.h"

#include <csignal>
#include <filesystem>

#include "cli/build_storage.h"
#include "cli/display.h"
#include "cli/dockerfile.h"
#include "cli/file_stream.h"
#include "cli/image_calls.h"
#include "cli/interrupts.h"
#include "cli/tar.h"
#include "image/image_store.h"
#include "image/reference.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::cli {
namespace {

constexpr int64_t kUsualCacheMb = 20480;

// What the command line names on this machine, checked before anything starts.
struct Recipe {
  std::string context;
  std::string dockerfile;
  std::optional<std::string> ignore_file;
  Variables build_args;
};

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

Result<Recipe> read_recipe(const BuildOptions& options) {
  Recipe recipe;
  std::error_code error;
  recipe.context = std::filesystem::canonical(options.context, error);
  if (!std::filesystem::is_directory(recipe.context, error)) {
    return fail(Code::invalid_request, "the context ", quote(options.context), " is not a folder");
  }
  const std::string containerfile = recipe.context + "/Containerfile";
  const std::string file =
      options.file.value_or(exists(containerfile) ? containerfile : recipe.context + "/Dockerfile");
  DSEC_TRY(text,
           file == kStandardStream ? read_all(STDIN_FILENO, 16 * kMiB) : read_file(AT_FDCWD, file));
  recipe.dockerfile = std::move(text);
  // buildah would look for it beside the copy that it is given.
  if (const std::string beside = file + ".dockerignore"; exists(beside)) {
    recipe.ignore_file = std::filesystem::absolute(beside, error);
  }
  DSEC_TRY(build_args, parse_env(options.build_args, "--build-arg"));
  for (const auto& argument : build_args) {
    recipe.build_args.emplace(argument.key(), text_at(build_args, argument.key()));
  }
  return recipe;
}

class Build {
 public:
  Build(Api api, const BuildOptions& options, const BuildStorage& storage)
      : api_(std::move(api)), options_(options), storage_(storage) {}

  Result<> run(const Recipe& recipe) {
    DSEC_CHECK(check_name_is_free());
    DSEC_TRY(dockerfile, replace_images(recipe.dockerfile, recipe.build_args,
                                        std::bind_front(&Build::lend_image, this)));
    DSEC_CHECK(replace_file(AT_FDCWD, storage_.work_path("Dockerfile"), dockerfile, 0600));
    DSEC_CHECK(storage_.buildah(build_arguments(recipe), api_.interrupt()));
    DSEC_TRY(image, import_result());
    DSEC_CHECK(print_reference(image));
    return storage_.note_built(text_at(image, "digest"));
  }

 private:
  Result<std::optional<json::object>> find(const std::string& name) {
    auto image = inspect_image(api_, name);
    if (!image && image.error().code == Code::image_not_found) {
      return std::nullopt;
    }
    return image;
  }

  // Only the cache that made an image is likely to make the very same again.
  Result<> check_name_is_free() {
    DSEC_TRY(holder, find(options_.name));
    if (holder && !options_.replace &&
        (options_.no_cache || !storage_.has_built(text_at(*holder, "digest")))) {
      return fail(Code::name_exists, "image ", quote(options_.name),
                  " exists; pick another name, or pass --replace");
    }
    return {};
  }

  Result<std::optional<json::object>> find_parent(const std::string& name) {
    constexpr std::string_view kLatest = ":latest";
    DSEC_TRY(found, find(name));
    if (!found && name.ends_with(kLatest)) {
      return find_parent(name.substr(0, name.size() - kLatest.size()));
    }
    if (found || name != kBaseImageName) {
      return found;
    }
    notify("importing image \"base\" on first use, which can take minutes");
    auto imported = import_with_progress(api_, {std::string(kBaseImageSource), name});
    // A create may have imported it meanwhile.
    if (!imported && imported.error().code == Code::name_exists) {
      return find(name);
    }
    return imported;
  }

  // Gives buildah's name for the server's image. Nothing if the server has none of that name.
  Result<std::optional<std::string>> lend_image(const std::string& name) {
    if (!image::check_name(name.substr(0, name.find('@')))) {
      return std::nullopt;
    }
    DSEC_TRY(image, find_parent(name));
    if (!image) {
      return std::nullopt;
    }
    const std::string digest = text_at(*image, "digest");
    if (!image::is_digest(digest)) {
      return fail(Code::internal, "the server gave ", quote(digest), " as a digest");
    }
    std::string local_name = cat("localhost/dsec:", image::hex_of(digest).substr(0, 32));
    notify(cat(quote(name), " is the server's image; buildah calls it ", local_name));
    if (!storage_.has_image(local_name)) {
      DSEC_CHECK(copy_image(cat(text_at(*image, "name"), '@', digest), local_name));
    }
    return local_name;
  }

  Result<> copy_image(const std::string& reference, const std::string& local_name) {
    notify("copying it into the build cache");
    // buildah names an archive's image as the server does, and a folder's after its path. Either
    // could be a name that it refuses, or one that a later FROM means for a registry.
    const std::string layout = "dsec-exported-parent";
    DSEC_TRY(folder, ensure_directory(AT_FDCWD, storage_.work_path(layout), 0700));
    DSEC_CHECK(open_export(api_, reference));
    DSEC_CHECK(unpack_folder([&] { return api_.read_some(); }, folder.get(), [](const auto&) {}));
    DSEC_TRY(id, storage_.ask_buildah({"pull", "-q", "oci:" + layout}, api_.interrupt()));
    DSEC_CHECK(remove_tree(AT_FDCWD, storage_.work_path(layout)));
    DSEC_CHECK(storage_.buildah({"tag", id, local_name}, api_.interrupt()));
    return {};
  }

  std::vector<std::string> build_arguments(const Recipe& recipe) const {
    // The OCI format has no SHELL, so buildah would ignore that instruction.
    std::vector<std::string> arguments{"build",
                                       "--format=docker",
                                       "--layers",
                                       "--network=host",
                                       "--file=" + storage_.work_path("Dockerfile"),
                                       "--iidfile=" + storage_.work_path("id")};
    const auto add_if = [&](bool wanted, const auto&... parts) {
      if (wanted) {
        arguments.push_back(cat(parts...));
      }
    };
    // It needs neither a runtime nor cgroups. A second chroot is the way out of the first.
    const bool uses_chroot = environment_value("BUILDAH_ISOLATION").empty();
    add_if(uses_chroot, "--isolation=chroot");
    add_if(uses_chroot, "--cap-drop=CAP_SYS_CHROOT");
    add_if(options_.no_cache, "--no-cache");
    add_if(!options_.tls_verify, "--tls-verify=false");
    add_if(options_.target.has_value(), "--target=", options_.target.value_or(""));
    add_if(options_.authfile.has_value(), "--authfile=", options_.authfile.value_or(""));
    add_if(recipe.ignore_file.has_value(), "--ignorefile=", recipe.ignore_file.value_or(""));
    for (const auto& [name, value] : recipe.build_args) {
      arguments.push_back(cat("--build-arg=", name, '=', value));
    }
    arguments.push_back(recipe.context);
    return arguments;
  }

  Result<json::object> import_result() {
    DSEC_TRY(id, read_file(AT_FDCWD, storage_.work_path("id")));
    // Of the forms that the server reads, buildah leaves only this one uncompressed.
    const std::string archive = storage_.work_path("image.tar");
    DSEC_CHECK(storage_.buildah({"push", "-q", std::string(trim(id)), "docker-archive:" + archive},
                                api_.interrupt()));
    return import_with_progress(api_, {.source = archive,
                                       .name = options_.name,
                                       .replace = options_.replace,
                                       .upload = true,
                                       .label = "build"});
  }

  Api api_;
  const BuildOptions& options_;
  const BuildStorage& storage_;
};

}  // namespace

Result<int> build_command(Api& api, const BuildOptions& options) {
  DSEC_CHECK(image::check_name(options.name));
  DSEC_TRY(recipe, read_recipe(options));
  // A reader that leaves must not end this program before it has cleaned up.
  DSEC_TRY(signals, catch_signals({SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM}));
  DSEC_TRY(storage, BuildStorage::claim());
  Result<> built = storage.prepare();
  if (built) {
    built = Build(api.another(signals.get()), options, storage).run(recipe);
  }
  const auto limit_mb = static_cast<uint64_t>(options.cache_size_mb.value_or(kUsualCacheMb));
  if (const auto cleaned = storage.clean_up(limit_mb * kMiB); !cleaned) {
    notify(cat("the build's files are left behind: ", cleaned.error().message));
  }
  return exit_code_after(built, signals);
}

}  // namespace dsec::cli
