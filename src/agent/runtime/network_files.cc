#include "agent/runtime/network_files.h"

#include <sys/stat.h>

#include "agent/files/inside.h"
#include "os/file.h"

namespace dsec::agent {
namespace {

// The sandbox may have put anything under these names, so no link is followed.
Result<> place_file(int folder, const protocol::FurnishedFile& file) {
  constexpr const char* kDraft = ".draft";
  unlinkat(folder, kDraft, 0);
  DSEC_TRY(draft, open_at(folder, kDraft, O_WRONLY | O_CREAT | O_EXCL, 0644));
  DSEC_CHECK(write_all(draft.get(), file.content));
  DSEC_SYS(renameat(folder, kDraft, folder, file.name.c_str()), "write ", file.name);
  return {};
}

}  // namespace

Result<> place_files(const std::vector<protocol::FurnishedFile>& files) {
  if (files.empty()) {
    return {};
  }
  const std::string path(protocol::kFurnishedFolder);
  mkdir(path.c_str(), 0755);
  DSEC_TRY(folder, open_inside(path, O_PATH | O_DIRECTORY | O_NOFOLLOW));
  for (const protocol::FurnishedFile& file : files) {
    DSEC_CHECK(place_file(folder.get(), file));
  }
  return {};
}

}  // namespace dsec::agent
