// Images, seen as templates: their names and tags, and the settings that an image has no place for.
#pragma once

#include "api/e2b/routes.h"

namespace dsec::api::e2b::templates {

constexpr std::string_view kDefaultTag = "default";
constexpr std::string_view kUsualUser = "user";
constexpr std::string_view kUsualHome = "/home/user";
constexpr Range kCommandSize{0, 8 * kKiB};

// NAME:TAG is the image of that name, and the default tag is the image NAME.
struct Reference {
  std::string name;
  std::string tag;  // Empty if none was given.

  static Reference parse(std::string_view text);
  std::string image_name() const;
  // With no tag, it covers all those of its name.
  bool covers(const Reference& other) const {
    return other.image_name() == image_name() || (tag.empty() && other.name == name);
  }
  std::string_view shown_tag() const { return tag.empty() ? kDefaultTag : tag; }
};

// They are one variable of the image's ENV, and so go wherever the image does.
struct Settings {
  std::string build_id;
  int64_t cores = 0;  // Zero: the server's default.
  int64_t memory_mb = 0;
  int64_t disk_mb = 0;
  std::string start_command;
  std::string ready_command;

  bool has_commands() const { return !start_command.empty() || !ready_command.empty(); }
  // To the fields of /v1's create, where those leave them open.
  void add_limits(json::object& fields) const;
};

struct Template {
  Image image;  // Without the settings' variable.
  Settings settings;

  static Result<Template> of(const Image& image);
  // The values must be strings.
  void set_variables(const json::object& variables);
};

Reference reference_of(const Image& image);
bool is_snapshot(const Image& image);
// Only such an image is replaced or removed through this API.
bool is_template_or_snapshot(const Image& image);

// A UUID, whose last eight digits are `node`.
std::string new_build_id(uint32_t node);

Result<> check_runner(const Call& call);

Task<Result<Template>> find_template(const Call& call, std::string reference);
// Those that a create by the caller could name.
Task<Result<std::vector<ImagePtr>>> visible_images(const Call& call);

// The images' names for a reference with more tags, if the caller may give them new content.
Task<Result<std::vector<std::string>>> names_to_publish(const Call& call, Reference reference,
                                                        std::vector<std::string> tags);
Task<Result<>> publish(const Call& call, const Template& made, std::vector<std::string> names);
Task<Result<>> remove_image(const Call& call, std::string name);

// /v1's snapshot keeps its image's settings, so it goes under a name of its own first. The caller
// publishes its layers, and then removes it.
Task<Result<ImagePtr>> take_draft(const Call& call, std::string sandbox_id);
Task<> remove_draft(const Call& call, ImagePtr draft);
// Those that a server left behind when it died.
Task<> remove_old_drafts(const Call& call);

}  // namespace dsec::api::e2b::templates
