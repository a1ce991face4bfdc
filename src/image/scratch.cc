#include "image/scratch.h"

#include "base/crypto.h"
#include "base/log.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::image {
namespace {

void discard(int parent, const std::string& name) {
  if (auto removed = remove_tree(parent, name); !removed) {
    log_warning("cannot free the scratch folder ", name, ": ", removed.error().message);
  }
}

}  // namespace

Scratch::Scratch(int parent, std::string name, Fd folder)
    : parent_(parent), name_(std::move(name)), folder_(std::move(folder)) {}

Scratch::~Scratch() {
  if (folder_) {
    discard(parent_, name_);
  }
}

Result<Scratch> Scratch::make(int parent) {
  std::string name = random_hex(8);
  DSEC_TRY(folder, ensure_directory(parent, name, 0700));
  return Scratch(parent, std::move(name), std::move(folder));
}

Result<> Scratch::clear(int parent) {
  DSEC_TRY(leftovers, list_directory(parent));
  for (const std::string& name : leftovers) {
    discard(parent, name);
  }
  return {};
}

}  // namespace dsec::image
