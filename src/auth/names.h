// Projects' names, and how they keep the names within one project apart from another's.
//
// Inside the server the root project's name is empty, so its jobs, images and recordings are called
// what their users call them.
#pragma once

#include "base/result.h"

namespace dsec::auth {

// From and to what users write.
Result<std::string> parse_project(std::string_view text);
std::string_view shown_project(std::string_view project);

// Also if they are the same.
bool is_within(std::string_view project, std::string_view other);
std::string_view parent_of(std::string_view project);
// The highest project above it, short of the root.
std::string_view top_of(std::string_view project);

// A name within a project.
struct Scoped {
  std::string_view project;
  std::string_view name;
};

// An empty name is the project's sandboxes that have no job.
std::string scope_job(std::string_view project, std::string_view name);
Scoped split_job(std::string_view job);
inline std::string project_of(std::string_view job) { return std::string(split_job(job).project); }

// These fail for a name that could pass for another project's.
Result<std::string> scope_image(std::string_view project, std::string_view name);
Scoped split_image(std::string_view image);
Result<std::string> scope_recording(std::string_view project, std::string_view name);
std::string_view shown_recording(std::string_view recording);

}  // namespace dsec::auth
