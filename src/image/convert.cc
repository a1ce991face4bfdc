#include "image/convert.h"

#include "image/base_image.h"
#include "image/decompress.h"
#include "image/disk_image.h"
#include "image/folder_reader.h"
#include "image/layer_builder.h"
#include "image/placed_entries.h"
#include "image/saved_image.h"
#include "image/skopeo.h"
#include "image/tar_reader.h"
#include "os/file.h"

namespace dsec::image {
namespace {

using Kind = Source::Kind;

Failure is_an_image() {
  return fail(Code::invalid_request, "it is a saved image, not a layer's files; import it with ",
              "\"dsec image import\", and name it among a create's layers");
}

bool is_oci_layout(int folder) { return faccessat(folder, "oci-layout", F_OK, 0) == 0; }

class Converter {
 public:
  Converter(int scratch, Meter& meter)
      : scratch_(scratch), meter_(meter), builder_(scratch, meter) {}

  Result<Image> run(const Source& source, const ImportRequest& request) {
    DSEC_CHECK(read(source, request));
    DSEC_TRY(layers, builder_.finish());
    image_.layers = std::move(layers);
    return std::move(image_);
  }

 private:
  Result<> read(const Source& source, const ImportRequest& request) {
    if (!request.at.empty()) {
      return read_loose_layer(source, request.at);
    }
    switch (source.kind) {
      case Kind::base:
        return read_base();
      case Kind::registry:
      case Kind::daemon:
        DSEC_CHECK(download(source, request, scratch_, meter_));
        return read_oci_folder(cat("/proc/self/fd/", scratch_, '/', kDownloadFolder), "");
      case Kind::oci_folder:
        return read_oci_folder(source.location, source.tag);
      case Kind::oci_archive:
      case Kind::docker_archive:
        return read_archive(source);
      case Kind::path:
        break;
    }
    return read_path(source);
  }

  Result<> read_loose_layer(const Source& source, const std::string& at) {
    if (source.kind != Kind::path) {
      return fail(Code::invalid_request, "a layer comes from a folder or a tar; import an image ",
                  "with \"dsec image import\", and name it among a create's layers");
    }
    DSEC_TRY(place, parse_place(at));
    image_.loose = true;
    if (auto folder = open_directory(AT_FDCWD, source.location)) {
      if (is_oci_layout(folder->get())) {
        return is_an_image();
      }
      meter_.begin("reading the folder");
      FolderReader entries(std::move(*folder), meter_);
      PlacedEntries placed(entries, place);
      return builder_.add_layer(placed, Whiteouts::plain_names);
    }
    DSEC_TRY(tar, open_slice(AT_FDCWD, source.location));
    meter_.begin("examining the archive", tar.size);
    DSEC_TRY(saved, is_saved_image(tar, meter_));
    return saved ? is_an_image() : read_root_tar(tar, place);
  }

  Result<> read_base() {
    DSEC_CHECK(build_base_root(scratch_, meter_));
    image_.env = {"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                  "LANG=C.UTF-8"};
    DSEC_TRY(tar, open_slice(scratch_, kBaseRootFile));
    return read_root_tar(tar);
  }

  Result<> read_path(const Source& source) {
    if (auto folder = open_directory(AT_FDCWD, source.location)) {
      if (is_oci_layout(folder->get())) {
        return read_oci_folder(source.location, "");
      }
      meter_.begin("reading the folder");
      FolderReader entries(std::move(*folder), meter_);
      return builder_.add_layer(entries, Whiteouts::plain_names);
    }
    DSEC_TRY(tar, open_slice(AT_FDCWD, source.location));
    DSEC_TRY(was_disk, add_disk_layer(tar.file.get(), tar.size, builder_, meter_));
    if (was_disk) {
      image_.env = {std::string(kDiskMark)};
      return {};
    }
    meter_.begin("examining the archive", tar.size);
    DSEC_TRY(saved, is_saved_image(tar, meter_));
    return saved ? read_archive(source) : read_root_tar(tar);
  }

  Result<> read_root_tar(const Slice& tar, const std::string& place = "") {
    meter_.begin("layer 1 of 1", tar.size);
    SliceStream file(tar, meter_);
    DecompressedStream plain(file, meter_);
    TarReader entries(plain, TarReader::EndMark::required);
    PlacedEntries placed(entries, place);
    return builder_.add_layer(placed, Whiteouts::plain_names);
  }

  Result<> read_oci_folder(const std::string& path, const std::string& tag) {
    DSEC_TRY(bundle, Bundle::from_folder(path));
    DSEC_TRY(saved, read_oci_layout(bundle, tag));
    return read_layers(bundle, saved);
  }

  // Docker 25 and later save both forms in one archive; either prefix reads either form.
  Result<> read_archive(const Source& source) {
    DSEC_TRY(bundle, Bundle::from_archive(source.location, scratch_, meter_));
    const bool as_docker = bundle.has("manifest.json") &&
                           (source.kind != Kind::oci_archive || !bundle.has("index.json"));
    if (!as_docker && !bundle.has("index.json")) {
      return fail(Code::invalid_request,
                  "the archive has neither manifest.json nor index.json; "
                  "give a root file system's path without a prefix");
    }
    DSEC_TRY(saved, (as_docker ? read_docker_save : read_oci_layout)(bundle, source.tag));
    return read_layers(bundle, saved);
  }

  Result<> read_layers(const Bundle& bundle, const SavedImage& saved) {
    image_ = saved.settings;
    for (size_t index = 0; index < saved.layers.size(); ++index) {
      const std::string stage = cat("layer ", index + 1, " of ", saved.layers.size());
      if (auto added = read_layer(bundle, saved.layers[index], stage); !added) {
        return fail_within(added.error(), stage);
      }
    }
    return {};
  }

  Result<> read_layer(const Bundle& bundle, const SavedLayer& layer, const std::string& stage) {
    DSEC_TRY(blob, bundle.open(layer.file));
    meter_.begin(stage, blob.size);
    SliceStream file(blob, meter_);
    VerifiedStream verified_file(file, layer.digest);
    DecompressedStream plain(verified_file, meter_);
    VerifiedStream verified_tar(plain, layer.tar_digest);
    TarReader entries(verified_tar, TarReader::EndMark::optional);
    return builder_.add_layer(entries, Whiteouts::apply);
  }

  int scratch_;
  Meter& meter_;
  LayerBuilder builder_;
  Image image_;
};

}  // namespace

Result<Image> convert(const Source& source, const ImportRequest& request, int scratch,
                      Meter& meter) {
  return Converter(scratch, meter).run(source, request);
}

}  // namespace dsec::image
