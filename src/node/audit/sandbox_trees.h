// A live sandbox's files and the layers below them, as the audit reads them from outside.
#pragma once

#include "audit/trees.h"
#include "node/stacks.h"

namespace dsec {

inline image::OpenRoot container_root(std::shared_ptr<Instance> instance) {
  return [instance = std::move(instance)](image::SandboxFile::Side side) {
    return instance->open_upper().and_then(
        [&](const Fd& upper) { return image::SandboxFile::root(upper.get(), side); });
  };
}

// Gives `use` the sandbox's files. The first `own_layers` of its changes are the set-up's. Merging
// layers only moves a file down, so those never lose one.
template <class Use>
auto with_trees(const Stacks& stacks, const Stack& stack, size_t own_layers,
                const image::OpenRoot& open_root, Duration patience, Use use)
    -> std::invoke_result_t<Use, audit::Trees&> {
  DSEC_TRY(upper, open_root(image::SandboxFile::Side::upper));
  std::vector<Layer> below = stack.image.layers;
  below.insert(below.end(), stack.changes.begin(), stack.changes.end());
  const image::OpenLayer open = [&](const Layer& layer) { return stacks.open_layer(stack, layer); };
  audit::Trees trees(std::move(upper), below, stack.image.layers.size() + own_layers, open,
                     after(patience));
  return use(trees);
}

}  // namespace dsec
