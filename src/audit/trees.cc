#include "audit/trees.h"

#include <openssl/evp.h>

#include <algorithm>

#include "audit/paths.h"
#include "image/attributes.h"
#include "image/erofs_writer.h"

namespace dsec::audit {

using image::SandboxFile;
using image::StackPlace;

int64_t changed_at_us(const struct stat& status) {
  return status.st_ctim.tv_sec * 1'000'000 + status.st_ctim.tv_nsec / 1000;
}

std::string digest_of(Hash hash, std::string_view bytes) {
  const EVP_MD* const kMethods[] = {EVP_md5(), EVP_sha1(), EVP_sha256()};
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  const int done = EVP_Digest(bytes.data(), bytes.size(), digest, &size,
                              kMethods[static_cast<size_t>(hash)], nullptr);
  return {reinterpret_cast<const char*>(digest), done == 1 ? size : 0};
}

bool Trees::may_go_on() {
  if (!failure_ && Clock::now() > deadline_) {
    failure_ = Error{Code::request_timeout, "it took too long"};
  }
  return !failure_;
}

template <class T>
T Trees::checked(Result<T> result) {
  if (result) {
    return std::move(*result);
  }
  // A lease, too many xattrs, too long a path, and a file that has gone or shrunk meanwhile.
  constexpr int kOfOneFile[] = {EWOULDBLOCK, E2BIG, ENAMETOOLONG, ENOENT, ERANGE, ENODATA};
  if (!failure_ && std::ranges::count(kOfOneFile, result.error().os_error) == 0) {
    failure_ = std::move(result.error());
  }
  return T();
}

std::optional<SandboxFile> Trees::child(const SandboxFile& folder, const std::string& name) {
  return may_go_on() ? checked(folder.find(name)) : std::nullopt;
}

std::optional<SandboxFile> Trees::upper(std::string_view path) {
  if (path.size() > image::kMaxPathBytes) {
    return std::nullopt;
  }
  return child(upper_, std::string(path.empty() ? "." : path.substr(1)));
}

std::vector<std::string> Trees::list(const SandboxFile& folder) {
  const bool is_listable = S_ISDIR(folder.status().st_mode) && may_go_on();
  return is_listable ? checked(folder.list(budget_)) : std::vector<std::string>();
}

bool Trees::hides_lower(const SandboxFile& folder, std::string_view path) {
  const auto xattrs = folder.xattrs();
  if (!xattrs) {
    return true;
  }
  const auto redirect = xattrs->find("trusted.overlay.redirect");
  return image::is_opaque(*xattrs) || (redirect != xattrs->end() && redirect->second != path &&
                                       redirect->second != base_of(path));
}

int64_t Trees::changed_at(std::string_view path) {
  const auto file = upper(path);
  return file ? changed_at_us(file->status()) : 0;
}

StackPlace Trees::find(View& view, std::string_view path) {
  if (const auto known = view.folders.find(path); known != view.folders.end()) {
    return known->second;
  }
  if (!may_go_on()) {
    return {};
  }
  StackPlace place =
      checked(path.empty() ? stack_.root(view.layers)
                           : stack_.child(find(view, folder_of(path)), base_of(path)));
  if (place.is_folder()) {
    constexpr size_t kMostRemembered = 4096;
    if (view.folders.size() == kMostRemembered) {
      view.folders.clear();
    }
    view.folders.emplace(path, place);
  }
  return place;
}

std::vector<std::string> Trees::list(const StackPlace& folder) {
  std::vector<std::string> names;
  for (size_t part = 0; folder.is_folder() && part < folder.parts.size() && may_go_on(); ++part) {
    for (image::StoredName& stored : checked(stack_.list(folder.parts[part]))) {
      if (auto spent = image::spend(budget_, 1, stored.name.size()); !spent) {
        failure_ = std::move(spent.error());
        return {};
      }
      names.push_back(std::move(stored.name));
    }
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

Result<std::string> Trees::gather(image::FileContent& content, uint64_t size) {
  std::string bytes(size, '\0');
  for (uint64_t reached = 0; reached < size && may_go_on();) {
    DSEC_TRY(piece, content.read());
    if (piece.bytes.empty() || piece.offset >= size) {
      break;
    }
    reached = piece.offset + piece.bytes.copy(bytes.data() + piece.offset, size - piece.offset);
  }
  return bytes;
}

std::optional<std::string> Trees::read(const SandboxFile& file, uint64_t most) {
  const struct stat& status = file.status();
  Result<std::string> bytes = Failure(Error{});
  image::Meter unseen({}, {});
  if (S_ISLNK(status.st_mode)) {
    bytes = file.target();
  } else if (S_ISREG(status.st_mode) && may_go_on()) {
    bytes = file.open(unseen).and_then([&](const std::unique_ptr<image::FileContent>& content) {
      return gather(*content, std::min(most, static_cast<uint64_t>(status.st_size)));
    });
  }
  return bytes ? std::optional(std::move(*bytes)) : std::nullopt;
}

std::optional<std::string> Trees::read(const StackPlace& file, uint64_t most) {
  if (!file.exists() || !S_ISREG(file.inode().mode)) {
    return file.exists() && S_ISLNK(file.inode().mode) ? std::optional(file.inode().target)
                                                       : std::nullopt;
  }
  image::ErofsReader& reader = stack_.reader_for(file.parts.front());
  image::Inode inode = file.inode();
  inode.placement.chunks = checked(reader.chunks_of(file.parts.front().stored));
  image::StoredContent content(
      [&](uint64_t offset, uint64_t size) { return reader.read_piece(offset, size); }, inode);
  return checked(gather(content, std::min(most, inode.size)));
}

std::string Trees::read_upper(std::string_view path, uint64_t most) {
  const auto file = upper(path);
  return file ? read(*file, most).value_or("") : "";
}

}  // namespace dsec::audit
