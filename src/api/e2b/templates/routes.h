// The groups of routes for templates, and what they share.
#pragma once

#include "api/e2b/templates/catalog.h"

namespace dsec::api::e2b::templates {

std::span<const Route> catalog_routes();
std::span<const Route> build_routes();
std::span<const Route> snapshot_routes();

// The node that takes the template's builds, unless that is this one.
std::optional<cluster::NodeId> other_home_of(const Call& call, std::string_view name);

struct PageQuery {
  std::string next_token;
  int64_t limit = 100;

  Form form() {
    return {{"nextToken", &next_token, "", {0, kKiB}}, {"limit", &limit, "", {1, 1000}}};
  }
};

// The newest first.
Task<Result<>> answer_page(Call& call, const PageQuery& query, const std::vector<ImagePtr>& images,
                           const std::function<json::object(const Image&)>& view);

}  // namespace dsec::api::e2b::templates
