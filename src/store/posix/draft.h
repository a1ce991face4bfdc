// An object that is being written under tmp/, and the steps that make it appear whole.
#pragma once

#include "os/fd.h"
#include "store/upload_meter.h"

namespace dsec::store {

// Whatever happens, its name under tmp/ goes with it.
class Draft {
 public:
  static Result<Draft> begin(const std::string& root, const std::string& writer);
  Draft(Draft&&) = default;
  ~Draft();

  // Call one of these two, once. The bytes are durable afterwards.
  Result<> fill(std::string_view bytes);
  Result<> fill(int source, UploadMeter& meter);

  Result<> publish(const std::string& key);
  // False if the key exists.
  Result<bool> publish_if_absent(const std::string& key);

 private:
  Draft(std::string root, Fd folder, std::string name);

  Result<Fd> create();
  Result<> finish(Fd file);
  Result<> copy(int source, UploadMeter& meter);

  std::string root_;
  Fd folder_;
  std::string name_;
};

// Removes the drafts that are a day old, and all of `writer`'s unless that is empty.
Result<> discard_drafts(const std::string& root, const std::string& writer);

}  // namespace dsec::store
