// Carries a build out in a sandbox of its caller's, and stores the result.
#pragma once

#include "api/e2b/templates/recipe.h"

namespace dsec::api::e2b::templates {

// It goes on after the call has ended.
void start_build(const Call& call, BuildPtr build, Recipe recipe);

// Returns once it has cleaned up.
Task<Result<>> cancel_build(const Call& call, BuildPtr build);

}  // namespace dsec::api::e2b::templates
