#include "image/layer_tar.h"

#include <unordered_map>

#include "image/stored_tree.h"
#include "image/tar_header.h"

namespace dsec::image {
namespace {

class LayerTar {
 public:
  LayerTar(const StoredTree& tree, BlobArchive& archive, Meter& meter)
      : tree_(tree), archive_(archive), meter_(meter) {}

  // Everything else goes first, so that regular files may come in any order.
  Result<> write() {
    DSEC_CHECK(archive_.write(tar_header("./", *tree_.root.inode)));
    DSEC_CHECK(write_children(tree_.root, nullptr));
    for (const auto& file : tree_.files) {
      DSEC_CHECK(write_file(*file));
    }
    return archive_.write(std::string(2 * kTarBlock, '\0'));
  }

 private:
  // Whole paths of all files could take gigabytes.
  struct Name {
    const Name* folder;
    std::string_view text;
  };

  static std::string prefix_of(const Name* folder) {
    return folder == nullptr ? "" : path_of(*folder) + '/';
  }

  static std::string path_of(const Name& name) { return cat(prefix_of(name.folder), name.text); }

  Result<> write_mark(const Name* folder, std::string_view mark) {
    return archive_.write(tar_header(cat(prefix_of(folder), mark), {.mode = S_IFREG | 0644}));
  }

  Result<> write_folder(const Node& node, const Name& name) {
    const Name* held = &folders_.emplace_back(name);
    DSEC_CHECK(archive_.write(tar_header(prefix_of(held), *node.inode)));
    if (node.opaque) {
      DSEC_CHECK(write_mark(held, kOpaqueMark));
    }
    return write_children(node, held);
  }

  Result<> write_child(const Node& node, const Name& name) {
    if (name.text.starts_with(kWhiteoutPrefix)) {
      return fail(Code::invalid_request, quote("/" + path_of(name)),
                  " cannot be exported: in an OCI layer a name that starts with ",
                  quote(kWhiteoutPrefix), " is a deletion; make the image without it");
    }
    if (node.is_folder()) {
      return write_folder(node, name);
    }
    if (node.is_whiteout()) {
      return write_mark(name.folder, cat(kWhiteoutPrefix, name.text));
    }
    std::vector<Name>& names = names_[node.inode.get()];
    names.push_back(name);
    if (S_ISREG(node.inode->mode)) {
      return {};
    }
    const std::string original = names.size() > 1 ? path_of(names[0]) : "";
    return archive_.write(tar_header(path_of(name), *node.inode, original));
  }

  Result<> write_children(const Node& folder, const Name* folder_name) {
    for (const auto& [text, child] : folder.children) {
      DSEC_CHECK(write_child(*child, {folder_name, text}));
    }
    return {};
  }

  // Holes are written out: the tools that unpack layers do not all know tar's sparse forms.
  Result<> write_content(const Inode& file) {
    StoredContent content = tree_.content_of(file, meter_);
    for (uint64_t position = 0; position < file.size;) {
      DSEC_TRY(piece, content.read());
      const uint64_t start = piece.bytes.empty() ? file.size : piece.offset;
      DSEC_CHECK(archive_.write_zeros(start - position));
      DSEC_CHECK(archive_.write(piece.bytes));
      position = start + piece.bytes.size();
    }
    return archive_.write(tar_padding(file.size));
  }

  // A link repeats the attributes, since Docker applies those of each entry to the file.
  Result<> write_file(const Inode& file) {
    const std::vector<Name>& names = names_.at(&file);
    const std::string original = path_of(names[0]);
    DSEC_CHECK(archive_.write(tar_header(original, file)));
    DSEC_CHECK(write_content(file));
    for (const Name& link : std::span(names).subspan(1)) {
      DSEC_CHECK(archive_.write(tar_header(path_of(link), file, original)));
    }
    return {};
  }

  const StoredTree& tree_;
  BlobArchive& archive_;
  Meter& meter_;
  std::list<Name> folders_;
  std::unordered_map<const Inode*, std::vector<Name>> names_;
};

}  // namespace

Result<ArchivedBlob> add_layer_tar(const Layer& layer, const OpenLayer& open, BlobArchive& archive,
                                   Meter& meter) {
  Budget budget;
  DSEC_TRY(tree, load_tree(layer, open, budget, meter));
  archive.begin_blob();
  DSEC_CHECK(LayerTar(tree, archive, meter).write());
  return archive.end_blob();
}

}  // namespace dsec::image
