// Writes one layer's file as its entries arrive: a superblock, file data, then all metadata.
#pragma once

#include "image/layer_tree.h"
#include "os/fd.h"

namespace dsec::image {

class ErofsWriter {
 public:
  // `file` is empty, and open for reading and writing.
  explicit ErofsWriter(Fd file);

  // Chunks of zeros become holes, so a file's layout does not depend on how it was archived.
  Result<Placement> add_file(uint64_t size, FileContent& content);

  // Gives the finished file.
  Result<Fd> finish(const Node& root);

 private:
  uint32_t next_block() const;
  Result<uint32_t> add_chunk(std::string_view bytes);
  Result<> flush();

  Fd file_;
  uint64_t flushed_ = 0;
  std::string buffer_;
  std::string chunk_;
  uint64_t data_checksum_ = 0;
};

// A regular file of a finished layer.
class StoredContent : public FileContent {
 public:
  using ReadLayer = std::function<Result<std::string>(uint64_t offset, uint64_t size)>;

  StoredContent(ReadLayer read_layer, const Inode& inode);
  StoredContent(int layer_file, const Inode& inode);
  Result<Piece> read() override;

 private:
  ReadLayer read_layer_;
  const Inode& inode_;
  uint64_t next_chunk_ = 0;
  std::string buffer_;
};

}  // namespace dsec::image
