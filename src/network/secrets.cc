#include "network/secrets.h"

#include "network/formats/mask.h"
#include "network/formats/web_heads.h"
#include "network/url.h"
#include "os/file.h"

namespace dsec::network {

constexpr size_t kLongestSecret = 4 * kKiB;

Result<Secret> make_secret(std::string_view host, const std::string& header,
                           const std::string& value) {
  const bool has_scheme = host.find("://") != std::string_view::npos;
  const auto url = Url::parse(cat(has_scheme ? "" : "https://", host));
  if (!url || url->path.size() > 1 || !url->authorization.empty()) {
    return fail(Code::invalid_request, "its host must be one name or address, with a port if you ",
                "like, and http:// before it if the secret may go without TLS");
  }
  const http::Fields field(1, {header, value});
  if (!format_head("", {{header, ""}}) || end_to_end_headers(field).empty()) {
    return fail(Code::invalid_request, quote(header), " is no header that a secret can go in");
  }
  if (trim(value).size() < Mask::kShortest || value.size() > kLongestSecret ||
      !format_head("", field)) {
    return fail(Code::invalid_request, "its value must be one line of ", Mask::kShortest, " to ",
                kLongestSecret, " bytes");
  }
  return Secret{rule_for(url->target).text(), !url->secure, header, std::string(trim(value))};
}

Result<Secret> read_secret(const ConfiguredSecret& secret) {
  if (secret.value_file.empty()) {
    const char* value = std::getenv(secret.value_env.c_str());
    if (value == nullptr) {
      return fail(Code::invalid_request, "the server has no variable ", secret.value_env);
    }
    return make_secret(secret.host, secret.header, value);
  }
  const auto text = read_file(AT_FDCWD, secret.value_file, 2 * kLongestSecret);
  if (!text) {
    return fail(Code::invalid_request, text.error().message);
  }
  const size_t mark = text->starts_with("\xef\xbb\xbf") ? 3 : 0;
  return make_secret(secret.host, secret.header, std::string(trim(text->substr(mark))));
}

}  // namespace dsec::network
