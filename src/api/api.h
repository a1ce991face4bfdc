// The HTTP face of a node: the key check, routing, and errors in the public form.
#pragma once

#include "cluster/settings.h"
#include "http/server.h"
#include "node/node.h"

namespace dsec::cluster {
class Cluster;
}

namespace dsec::api {

// `cluster` is null on one machine.
http::Handlers make_handlers(Node& node, const cluster::Settings& settings,
                             cluster::Cluster* cluster);

}  // namespace dsec::api
