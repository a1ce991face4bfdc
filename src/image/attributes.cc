#include "image/attributes.h"

#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <bit>

#include "image/bounds.h"

namespace dsec::image {
namespace {

constexpr uint32_t kAclVersion = POSIX_ACL_XATTR_VERSION;

bool names_someone(const AclRule& rule) { return rule.tag == ACL_USER || rule.tag == ACL_GROUP; }

// The kernel fails every access to a file whose ACL it cannot follow.
Result<std::string> clean_acl(std::string_view value, uint32_t first_id) {
  const auto malformed = fail(Code::invalid_request, "its ACL is malformed");
  uint32_t version = 0;
  if (value.size() % sizeof(AclRule) != sizeof version) {
    return malformed;
  }
  std::memcpy(&version, value.data(), sizeof version);
  std::vector<AclRule> rules;
  unsigned tags = 0;
  for (size_t offset = sizeof version; offset < value.size(); offset += sizeof(AclRule)) {
    AclRule& rule = rules.emplace_back();
    std::memcpy(&rule, value.data() + offset, sizeof rule);
    if (!std::has_single_bit(rule.tag) || rule.tag > ACL_OTHER || rule.permissions > 7) {
      return malformed;
    }
    rule.id = names_someone(rule) ? sandbox_id(int64_t{rule.id} - first_id) : UINT32_MAX;
    tags |= rule.tag;
  }
  const unsigned mask = (tags & (ACL_USER | ACL_GROUP)) != 0 ? ACL_MASK : 0;
  const unsigned required = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER | mask;
  if (version != kAclVersion || (!rules.empty() && (tags & required) != required)) {
    return malformed;
  }
  return encode_acl(std::move(rules));
}

// Revision 3 binds a capability to the user namespace that built the image; 2 holds in any.
Result<std::string> clean_capability(std::string value) {
  const int revision = value.size() > 3 ? value[3] : 0;
  const bool whole = (revision == 2 && value.size() == XATTR_CAPS_SZ_2) ||
                     (revision == 3 && value.size() == XATTR_CAPS_SZ_3);
  if (!whole) {
    return fail(Code::invalid_request, "its security.capability is malformed");
  }
  value[3] = 2;
  value.resize(XATTR_CAPS_SZ_2);
  return value;
}

// One that is bound to another root has no effect in the sandbox, and must not gain any.
bool holds_for_root(std::string_view capability, uint32_t root_id) {
  const std::string_view root(reinterpret_cast<const char*>(&root_id), sizeof root_id);
  return capability.size() == XATTR_CAPS_SZ_2 ||
         (capability.size() == XATTR_CAPS_SZ_3 && capability.ends_with(root));
}

}  // namespace

uint32_t sandbox_id(int64_t id) {
  return id >= 0 && id <= 65535 ? static_cast<uint32_t>(id) : 65534;
}

std::string encode_acl(std::vector<AclRule> rules) {
  const auto key = [](const AclRule& rule) { return std::pair(rule.tag, rule.id); };
  std::ranges::stable_sort(rules, {}, key);
  rules.erase(std::ranges::unique(rules, {}, key).begin(), rules.end());
  std::string value(reinterpret_cast<const char*>(&kAclVersion), sizeof kAclVersion);
  for (const AclRule& rule : rules) {
    value.append(reinterpret_cast<const char*>(&rule), sizeof rule);
  }
  return value;
}

Result<Xattrs> filter_xattrs(const Xattrs& xattrs, std::optional<uint32_t> first_id) {
  Xattrs kept;
  size_t bytes = 0;
  for (const auto& [name, value] : xattrs) {
    if (name == kAccessAcl || name == kDefaultAcl) {
      DSEC_TRY(acl, clean_acl(value, first_id.value_or(0)));
      kept[name] = std::move(acl);
    } else if (name == kCapability) {
      if (first_id && !holds_for_root(value, *first_id)) {
        continue;
      }
      DSEC_TRY(capability, clean_capability(value));
      kept[name] = std::move(capability);
    } else if (name.starts_with("user.") && name != "user." && !name.starts_with("user.overlay.")) {
      kept[name] = value;
    } else {
      continue;
    }
    bytes += name.size() + value.size();
    if (name.size() > kMaxNameBytes) {
      return fail(Code::too_large, "an xattr's name is longer than ", kMaxNameBytes, " bytes");
    }
    if (bytes > kMaxXattrBytes) {
      return fail(Code::too_large, "its xattrs are longer than ", kMaxXattrBytes, " bytes");
    }
  }
  return kept;
}

bool is_opaque(const Xattrs& xattrs) {
  const auto mark = xattrs.find(kOpaqueXattr);
  return mark != xattrs.end() && mark->second == "y";
}

}  // namespace dsec::image
