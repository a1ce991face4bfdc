// What a build is to do, read from its request and checked before any of it runs.
#pragma once

#include "api/e2b/templates/builds.h"

namespace dsec::api::e2b::templates {

struct Instruction {
  std::string type;  // RUN, COPY, ENV, WORKDIR or USER.
  // In that order: command, user; source, target, owner, mode; names and values in turn; path;
  // user. Those that were left out are empty.
  std::vector<std::string> arguments;
  std::shared_ptr<Upload> files;

  // Without the values of variables, which may be secrets.
  std::string summary() const;
};

struct Recipe {
  std::string from_image;  // One of these two is empty.
  std::string from_template;
  std::vector<Instruction> steps;
  std::string start_command;
  std::string ready_command;
};

Result<Recipe> read_recipe(json::object body, const Inbox& inbox);

}  // namespace dsec::api::e2b::templates
