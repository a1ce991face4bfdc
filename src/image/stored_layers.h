// A store's layers. Each is a file, an index, and perhaps a list of what to prefetch.
#pragma once

#include "image/layer_bytes.h"
#include "image/meter.h"
#include "store/object_store.h"

namespace dsec::image {

// Every key of a layer starts with its stem, and a dot.
constexpr std::string_view kLayersPrefix = "layers/";
std::string layer_stem(std::string_view digest);
std::string data_key(const Layer& layer);
std::string index_key(const Layer& layer);
std::string prefetch_key(const Layer& layer);

// The first of each, in order.
std::vector<Layer> distinct(const std::vector<Layer>& layers);

// How many requests are worth having under way to a store at once.
constexpr size_t kParallelRequests = 16;

// store_unavailable unless each is there, with the right length.
Result<> check_present(ObjectStore& store, const std::vector<Layer>& layers);

// Leaves a mark beside a layer whose bytes were found wrong, if the store will take one.
void mark_damaged(ObjectStore& store, const Layer& layer);

// Sends those whose files are in `scratch`, unless the store has them with no mark of damage; with
// `again`, even then. The others must be in the store.
Result<> upload_layers(ObjectStore& store, const std::vector<Layer>& layers, int scratch,
                       bool again, Meter& meter);

// Decompressed, and checked against its digest. Adds what it fetched to `stored_bytes`.
Result<std::string> fetch_index(ObjectStore& store, const Layer& layer, uint64_t& stored_bytes);

// Reads straight from the store, and checks every byte.
Result<std::unique_ptr<LayerBytes>> open_stored(ObjectStore& store, const Layer& layer);

// Reads all of each. Gives a line for each that is damaged.
Result<std::vector<std::string>> verify_layers(ObjectStore& store, const std::vector<Layer>& layers,
                                               Meter& meter);

}  // namespace dsec::image
