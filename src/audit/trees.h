// A sandbox's changed files and the layers under them, by path.
#pragma once

#include <map>

#include "image/layer_stack.h"
#include "image/sandbox_file.h"

namespace dsec::audit {

enum class Hash : uint8_t { md5, sha1, sha256 };

int64_t changed_at_us(const struct stat& status);

// The files may be changing, and whoever made them is hostile. One that cannot be read is as one
// whose content matches nothing. After any other failure all seems absent, and failure() has it.
class Trees {
 public:
  static constexpr uint64_t kLargestFile = 64 * kMiB;

  // The first `originals` of the layers are from before the agent. The rest hold what it did before
  // a fork or a rollback.
  Trees(image::SandboxFile upper, const std::vector<Layer>& below, size_t originals,
        const image::OpenLayer& open, Deadline deadline)
      : upper_(std::move(upper)),
        stack_(below, open),
        deadline_(deadline),
        all_{below.size()},
        originals_{originals} {}

  const image::SandboxFile& root() const { return upper_; }
  std::optional<image::SandboxFile> child(const image::SandboxFile& folder,
                                          const std::string& name);
  std::optional<image::SandboxFile> upper(std::string_view path);
  std::vector<std::string> list(const image::SandboxFile& folder);
  // Whether it hides the folder below, or shows another in its place.
  bool hides_lower(const image::SandboxFile& folder, std::string_view path);
  // Zero if the upper folder lacks it.
  int64_t changed_at(std::string_view path);

  // In all the layers, and in those from before the agent. No link is followed.
  image::StackPlace lower(std::string_view path) { return find(all_, path); }
  image::StackPlace original(std::string_view path) {
    return find(originals_.layers < all_.layers ? originals_ : all_, path);
  }
  std::vector<std::string> list(const image::StackPlace& folder);

  // A link's target, or the first `most` bytes of a file.
  std::optional<std::string> read(const image::SandboxFile& file, uint64_t most = kLargestFile);
  std::optional<std::string> read(const image::StackPlace& file, uint64_t most = kLargestFile);
  std::string read_upper(std::string_view path, uint64_t most = 64 * kMiB);

  const std::optional<Error>& failure() const { return failure_; }

 private:
  struct View {
    size_t layers = 0;
    std::map<std::string, image::StackPlace, std::less<>> folders;
  };

  image::StackPlace find(View& view, std::string_view path);
  bool may_go_on();
  template <class T>
  T checked(Result<T> result);
  Result<std::string> gather(image::FileContent& content, uint64_t size);

  image::SandboxFile upper_;
  image::LayerStack stack_;
  Deadline deadline_;
  image::Budget budget_{1'000'000, 128 * kMiB};
  View all_;
  View originals_;
  std::optional<Error> failure_;
};

// Raw bytes. Empty if OpenSSL is set to refuse that hash.
std::string digest_of(Hash hash, std::string_view bytes);

}  // namespace dsec::audit
