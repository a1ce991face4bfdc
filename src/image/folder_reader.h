// Reads a folder as entries, in name order. It follows no link and enters no other file system.
#pragma once

#include "image/host_file.h"

namespace dsec::image {

class FolderReader : public EntryReader {
 public:
  FolderReader(Fd root, Meter& meter);

  Result<std::optional<Entry>> next() override;
  Result<Piece> read() override;

 private:
  struct Level {
    Fd folder;
    std::string prefix;
    std::vector<std::string> names;  // Still to come; the next is last.
  };

  Result<Entry> visit(int folder, const std::string& name, const std::string& path);

  Meter& meter_;
  std::vector<Level> levels_;
  std::optional<dev_t> device_;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;  // The first path of each.
  std::optional<HostContent> content_;
};

}  // namespace dsec::image
