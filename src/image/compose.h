// What stacking separately imported layers on an image needs, besides the layers themselves.
#pragma once

#include "image/layer_bytes.h"
#include "image/meter.h"

namespace dsec::image {

class OmissionRules;

struct StackedLayer {
  Layer layer;
  // The name that the caller gave for it, if it comes from `dsec layer import`. Such a layer was
  // made with no knowledge of what lies below it.
  std::string loose_name;
};

// overlayfs shows a folder as its topmost layer has it, so a layer at /tmp/x would change the mode
// of /tmp. This makes, in `scratch`, a layer of folders alone that goes on top and gives each such
// folder back the mode, owner and xattrs that it had below the loose layer. It gives nothing if
// none would change. Equal stacks give equal layers.
//
// A loose layer's folder that would hide a symbolic link to a folder, such as /lib, is
// invalid_request. Only folders that loose layers have are read. `stack` is lowest first.
Result<std::optional<Layer>> make_folder_layer(const std::vector<StackedLayer>& stack,
                                               const OpenLayer& open, int scratch);

// One layer, made in `scratch`, that does all that `layers` (lowest first) do on top of `below`,
// but for the changes that `rules` omit.
Result<Layer> squash(const std::vector<Layer>& below, const std::vector<Layer>& layers,
                     const OpenLayer& open, int scratch, Meter& meter,
                     const OmissionRules* rules = nullptr);

}  // namespace dsec::image
