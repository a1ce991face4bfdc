#include "node/node.h"

namespace dsec {

Node::Node(NodeOptions options, Backend& backend, std::unique_ptr<StateStore> store,
           std::unique_ptr<ImageStore> image_store)
    : options_(std::move(options)),
      store_(std::move(store)),
      admission_(options_.admission, backend, [this] { return gauge_.sample(); }),
      images_(std::move(image_store), options_.registries),
      sandboxes_(options_.name, *store_, backend, images_, admission_),
      commands_(backend, agents_, steps_, disk_) {}

Result<std::unique_ptr<Node>> Node::open(const NodeOptions& options, Backend& backend) {
  DSEC_TRY(store, StateStore::open(options.state_directory + "/node"));
  DSEC_TRY(image_store, ImageStore::open(options.state_directory + "/images"));
  std::unique_ptr<Node> node(new Node(options, backend, std::move(store), std::move(image_store)));
  DSEC_CHECK(node->sandboxes_.adopt());
  spawn(node->sandboxes_.keep_house(options.history));
  spawn(node->disk_.watch());
  return node;
}

Result<size_t> Node::record_shutdown(const std::string& state_directory) {
  DSEC_TRY(store, StateStore::open(state_directory + "/node"));
  DSEC_TRY(records, store->list({.state = State::running, .limit = SIZE_MAX}));
  for (const Record& record : records) {
    DSEC_CHECK(store->mark_stopped(record.serial, StopReason::shutdown));
  }
  return records.size();
}

}  // namespace dsec
