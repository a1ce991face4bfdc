#include "image/reference.h"

#include <unistd.h>

#include <algorithm>

#include "image/bounds.h"
#include "image/image.h"

namespace dsec {
namespace {

constexpr std::string_view kRegistryScheme = "docker://";
constexpr std::string_view kDigestPrefix = "sha256:";

}  // namespace

bool names_registry(std::string_view reference) {
  const size_t slash = reference.find('/');
  if (slash == std::string_view::npos) {
    return false;
  }
  const std::string_view host = reference.substr(0, slash);
  const bool dotted = host.find_first_of(".:") != std::string_view::npos;
  return (host == "localhost" || dotted) && image::check_name(reference).has_value();
}

bool is_local_source(std::string_view source) {
  return source != kBaseImageSource && !source.starts_with(kRegistryScheme);
}

namespace image {
namespace {

bool is_alphanumeric(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

// skopeo refuses a tag beside a digest; Docker ignores the tag.
std::string without_needless_tag(std::string_view reference) {
  const size_t at = reference.find('@');
  const size_t separator = reference.substr(0, at).find_last_of(":/");
  if (at == std::string_view::npos || separator == std::string_view::npos ||
      reference[separator] == '/') {
    return std::string(reference);
  }
  return cat(reference.substr(0, separator), reference.substr(at));
}

Result<Source> parse_reference(Source::Kind kind, std::string_view reference) {
  if (!check_name(reference)) {
    return fail(Code::invalid_request, quote(reference), " is not an image reference");
  }
  return Source{kind, without_needless_tag(reference)};
}

// Paths and tags may both hold colons, so the path is the longest prefix that exists.
Result<Source> parse_tagged_path(Source::Kind kind, const std::string& text) {
  if (!text.starts_with('/')) {
    return fail(Code::invalid_request, "the path ", quote(text), " must be absolute");
  }
  for (size_t end = text.size(); end != std::string::npos; end = text.rfind(':', end - 1)) {
    if (access(text.substr(0, end).c_str(), F_OK) == 0) {
      return Source{kind, text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
    }
  }
  return Source{kind, text};
}

}  // namespace

bool is_digest(std::string_view text) {
  return text.starts_with(kDigestPrefix) && hex_of(text).size() == 64 &&
         hex_of(text).find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string_view hex_of(std::string_view digest) { return digest.substr(kDigestPrefix.size()); }

Result<> check_name(std::string_view name) {
  const size_t at = name.find('@');
  const std::string_view stem = name.substr(0, at);
  const auto allowed = [](char letter) {
    return is_alphanumeric(letter) || std::string_view("._-/:+").find(letter) != std::string::npos;
  };
  if (stem.empty() || name.size() > kMaxImageNameBytes || !is_alphanumeric(stem[0]) ||
      !std::ranges::all_of(stem, allowed) || stem.find("://") != std::string_view::npos ||
      (at != std::string_view::npos && !is_digest(name.substr(at + 1)))) {
    return fail(Code::invalid_request, "invalid image name ", quote(name), "; use up to ",
                kMaxImageNameBytes,
                " letters, digits and . _ - / : +, starting with a letter or "
                "digit, and optionally @sha256:DIGEST");
  }
  return {};
}

Result<Source> parse_source(std::string_view text) {
  using enum Source::Kind;
  if (text.size() > kMaxPathBytes || text.find('\0') != std::string_view::npos) {
    return fail(Code::invalid_request, "the source is too long, or holds a NUL");
  }
  if (text == kBaseImageSource) {
    return Source{base};
  }
  if (text.starts_with('/')) {
    return Source{path, std::string(text)};
  }
  constexpr std::pair<std::string_view, Source::Kind> kSchemes[] = {
      {kRegistryScheme, registry},   {"docker-daemon:", daemon},          {"oci:", oci_folder},
      {"oci-archive:", oci_archive}, {"docker-archive:", docker_archive},
  };
  for (const auto& [scheme, kind] : kSchemes) {
    if (text.starts_with(scheme)) {
      const std::string rest(text.substr(scheme.size()));
      const bool is_reference = kind == registry || kind == daemon;
      return is_reference ? parse_reference(kind, rest) : parse_tagged_path(kind, rest);
    }
  }
  return fail(Code::invalid_request,
              "unknown kind of source; use docker://REF, docker-daemon:REF, oci:DIR, "
              "oci-archive:FILE, docker-archive:FILE, or the absolute path of a tar or folder");
}

}  // namespace image
}  // namespace dsec
