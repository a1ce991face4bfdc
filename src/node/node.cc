#include "node/node.h"

#include "base/log.h"
#include "node/audit/audits.h"
#include "node/durable/parts.h"
#include "node/expiry.h"
#include "node/fncall/fncalls.h"
#include "node/load/load_control.h"
#include "node/network/incidents.h"
#include "node/network/rule_changes.h"
#include "node/ports.h"
#include "node/verify/verifiers.h"

namespace dsec {

Node::Node(NodeOptions options, Backend& backend, auth::Directory& directory,
           std::unique_ptr<StateStore> store, std::unique_ptr<Journal> journal,
           std::unique_ptr<ImageStore> image_store, std::shared_ptr<Networks> networks)
    : options_(std::move(options)),
      store_(std::move(store)),
      journal_(std::move(journal)),
      directory_(directory),
      admission_(options_.admission, backend, [this] { return gauge_.sample(); }),
      image_store_(std::move(image_store)),
      images_(*image_store_, options_.registries,
              std::chrono::milliseconds(options_.cache.patience_ms)),
      stacks_(options_.state_directory, *image_store_, backend, options_.mounts),
      networks_(std::move(networks)),
      sandboxes_(options_.name, *store_, *journal_, backend, images_, stacks_, admission_,
                 *networks_, accounts_),
      pauses_(*store_, *journal_, backend, agents_),
      expiry_(std::make_shared<Expiry>(pauses_, *store_, *journal_, backend)),
      load_(std::make_shared<LoadControl>(backend, pauses_, options_.load)),
      commands_(backend, agents_, steps_, disk_, *load_),
      verifiers_(std::make_shared<Verifiers>(
          Verifiers::Parts{images_, stacks_, sandboxes_, pauses_, steps_, commands_, transfers_})),
      findings_(std::make_shared<Findings>(*store_, trajectories_, options_.api_key)),
      audits_(std::make_shared<Audits>(*store_, backend, stacks_, sandboxes_, steps_, *findings_)) {
}

Result<std::unique_ptr<Node>> Node::open(const NodeOptions& options, Backend& backend,
                                         auth::Directory& directory) {
  DSEC_TRY(store, StateStore::open(options.state_directory + "/node"));
  DSEC_TRY(journal, Journal::open(*store, options.history, options.api_key));
  DSEC_TRY(image_store,
           ImageStore::open({options.state_directory + "/images", options.store, options.name}));
  // Not the images' own name as a writer: what they leave unfinished is freed at start-up.
  const UplinkOptions uplinks{options.network, options.store.value_or(StoreAddress()),
                              image_store->holds().node_id() + "-network", options.api_port,
                              options.admission.disk_reserve_bytes};
  DSEC_TRY(networks, Networks::open(options.state_directory, uplinks, backend));
  std::unique_ptr<Node> node(new Node(options, backend, directory, std::move(store),
                                      std::move(journal), std::move(image_store), networks));
  node->rule_changes_ = std::make_shared<RuleChanges>(*node->store_, *networks, node->steps_);
  report_incidents(*networks, *node->findings_);
  node->ports_ = std::make_shared<Ports>(node->options_.ports, node->pauses_);
  DSEC_CHECK(node->stacks_.open(options.store, options.cache));
  DSEC_CHECK(node->sandboxes_.adopt());
  networks->adopt(node->sandboxes_.live());
  DSEC_CHECK(node->audits_->adopt());
  DSEC_CHECK(node->jobs_.adopt());
  DSEC_CHECK(node->hosting_.adopt());
  for (const auto& [id, sandbox] : node->sandboxes_.live()) {
    node->pauses_.adopt(sandbox);
    node->commands_.adopt(sandbox);
  }
  spawn(node->stacks_.keep_house());
  spawn(node->jobs_.watch_leases());
  spawn(node->hosting_.keep_house(options.history.retention_s));
  if (!options.store) {
    // What a killed import left. A shared store is collected only when an operator says so.
    node->collector_.submit([&images = *node->image_store_] {
      image::Meter unseen({}, {});
      std::ignore = images.collect(false, unseen);
    });
  }
  spawn(node->expiry_->watch());
  spawn(node->quotas_.keep_house());
  spawn(node->accounts_.keep_house());
  spawn(node->disk_.watch());
  spawn(node->load_->idlers.watch());
  spawn(node->load_->governor.watch());
  return node;
}

DurableParts Node::durable_parts() {
  return {options_.name, *store_,   *journal_,  *image_store_, stacks_,    sandboxes_, agents_,
          steps_,        commands_, transfers_, forks_,        *findings_, pauses_};
}

Task<> Node::drain(Deadline deadline) {
  co_await steps_.drain(deadline);
  co_await accounts_.save();
}

void Node::offer_fncalls(Containers& containers, const FnCallPolicy& policy) {
  fncalls_ = std::make_shared<FnCalls>(policy, containers, images_, stacks_, admission_,
                                       networks_->uplinks(), load_->meters);
  spawn(fncalls_->pools().keep_house());
}

Result<std::shared_ptr<Job<Freed>>> Node::start_collection(CollectRequest request) {
  if (request.dry_run && (request.empty_cache || !request.forget_node.empty())) {
    return fail(
        Code::invalid_request,
        R"("dry_run" changes nothing, so it goes with neither "empty_cache" nor "forget_node")");
  }
  if (std::exchange(collecting_, true)) {
    return fail(Code::no_capacity, "this node is already collecting garbage; try again");
  }
  auto job = std::make_shared<Job<Freed>>();
  spawn(collect(job, std::move(request)));
  return job;
}

Task<> Node::collect(std::shared_ptr<Job<Freed>> job, CollectRequest request) {
  auto freed = co_await free_unused(job, request);
  collecting_ = false;
  job->end(std::move(freed));
}

Task<Result<Freed>> Node::free_unused(std::shared_ptr<Job<Freed>> job,
                                      const CollectRequest& request) {
  Freed freed;
  if (!request.dry_run) {
    co_await fncalls_->pools().empty();
    for (const Deadline latest = after(5s);
         admission_.is_tearing_down() && Clock::now() < latest;) {
      co_await sleep_for(10ms);
    }
    DSEC_CO_TRY(unmounted, co_await stacks_.release_unused());
    freed.unmounted_layers = unmounted;
  }
  const auto cache = stacks_.cache();
  const auto sweep = [&]() -> Result<Freed> {
    if (!request.forget_node.empty()) {
      DSEC_CHECK(image_store_->holds().forget_node(request.forget_node));
    }
    image::Meter meter = meter_for(job);
    DSEC_TRY(collected, image_store_->collect(request.dry_run, meter));
    freed.store = std::move(collected);
    if (cache && !request.dry_run) {
      // The kernel closes a layer's file a moment after its last mount has gone.
      std::this_thread::sleep_for(freed.unmounted_layers > 0 ? 200ms : 0ms);
      DSEC_TRY(status, cache->tidy({.empty = request.empty_cache, .drop_removed = true}));
      freed.cache_bytes = status.freed_bytes;
    }
    return freed;
  };
  co_return co_await collector_.run(sweep);
}

Result<size_t> Node::record_shutdown(const std::string& state_directory) {
  Networks::forget_secrets(state_directory);
  const bool let_go = cache::Client::wind_up(state_directory);
  if (ImageStore::forget_stores(state_directory + "/images") && !let_go) {
    log_warning("the store was not reached, so this node's holds stay there and keep layers from ",
                "\"dsec gc\"; they go when it next serves that store, or with \"dsec gc ",
                "--forget-node ID\" on another node");
  }
  DSEC_TRY(store, StateStore::open(state_directory + "/node"));
  DSEC_TRY(journal, Journal::open(*store, {}, ""));
  DSEC_TRY(records, store->list({.live = true, .limit = SIZE_MAX}));
  for (const Record& record : records) {
    Sandbox sandbox{record};
    DSEC_CHECK(journal->recover(sandbox));
    DSEC_CHECK(journal->stop(sandbox, StopReason::shutdown));
  }
  return records.size();
}

}  // namespace dsec
