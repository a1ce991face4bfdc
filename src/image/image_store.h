// Images under names, in a node's own folder or in a store that nodes share.
#pragma once

#include "image/collector.h"
#include "image/scratch.h"

namespace dsec {

struct StoreOptions {
  // The node's folder: scratch space, what it knows of a shared store, or else the store itself.
  std::string directory;
  std::optional<StoreAddress> shared;
  std::string node_name;
};

// Any thread may call any method. All block, unless they say otherwise.
class ImageStore {
 public:
  // A shared store must answer the first time, and need not after that. Only one process at a
  // time may open a node's folder.
  static Result<std::unique_ptr<ImageStore>> open(const StoreOptions& options);

  // Lets the next `open` take whatever is at a location, or make a store there. Gives whether
  // the node knew a shared one.
  static bool forget_stores(const std::string& directory);

  // NAME or NAME@DIGEST, from memory and at once. Null means that `find` has to be asked.
  ImagePtr known(const std::string& reference) const;
  // The same for NAME@DIGEST alone, which stands for one content whatever the store now says.
  ImagePtr once_pinned(const std::string& reference) const;

  Result<ImagePtr> find(const std::string& reference);
  // A name whose record is damaged is left out, and the record's key goes to `damaged`.
  Result<std::vector<ImagePtr>> list(std::vector<std::string>* damaged = nullptr);
  Result<image::History> history(const std::string& name) { return names_.read(name); }

  Result<ImagePtr> import(const ImportRequest& request, image::Meter& meter);

  // Gives it its digest and time. Each of its layers is in `scratch` or in the store.
  Result<ImagePtr> publish(Image image, bool replace, int scratch, image::Meter& meter);

  // Reads its record and all of its layers from the store. Gives a line for each that is damaged.
  Result<std::vector<std::string>> verify(const std::string& reference, image::Meter& meter);

  // Forgets a name, or with NAME@DIGEST one of its earlier contents. Its layers stay. A damaged
  // record's key stands for its name. Other nodes may go on trusting the name for kNameLease.
  Result<> remove(const std::string& reference);

  // Keeps them from garbage collection, and checks that the store has them.
  Result<image::Hold> hold_present(const std::vector<Layer>& layers);

  // Removes this node's holds that have ended.
  Result<> tidy();

  Result<image::Collected> collect(bool dry_run, image::Meter& meter);

  Result<image::Scratch> make_scratch() const { return image::Scratch::make(scratch_.get()); }
  Result<Fd> make_unnamed_file() const;

  // A full disk of the node's becomes node_exhausted, and any full disk gets its remedy.
  Error explain(Error error) const;

  // These never block.
  bool shared() const { return shared_; }
  const std::string& location() const { return location_; }
  ObjectStore& objects() { return *objects_; }
  image::Holds& holds() { return holds_; }

 private:
  ImageStore(std::unique_ptr<ObjectStore> objects, const StoreOptions& options,
             const std::string& node_id);

  Result<> identify(int directory);
  Result<> check_same_store();
  Result<> forget(const std::string& reference);
  Result<ImagePtr> fetch_and_publish(const ImportRequest& request, image::Meter& meter);
  Result<ImagePtr> store_held(const ImagePtr& image, bool replace, int scratch,
                              image::Meter& meter);

  std::unique_ptr<ObjectStore> objects_;
  bool shared_;
  std::string location_;
  std::string id_;
  Fd scratch_;
  image::Names names_;
  image::Holds holds_;
};

}  // namespace dsec
