// Which owners and extended attributes a layer keeps, and in what form.
#pragma once

#include "image/entry.h"

namespace dsec::image {

constexpr const char* kAccessAcl = "system.posix_acl_access";
constexpr const char* kDefaultAcl = "system.posix_acl_default";

// One entry of a POSIX ACL, as its xattr holds it.
struct AclRule {
  uint16_t tag;
  uint16_t permissions;
  uint32_t id;
};

// A sandbox has 65,536 ids; any other becomes that of nobody.
uint32_t sandbox_id(int64_t id);

std::string encode_acl(std::vector<AclRule> rules);

// Keeps user.*, file capabilities and ACLs. The rest would speak to overlayfs or to the host's
// security modules, which must not take orders from an image.
Result<Xattrs> filter_xattrs(const Xattrs& xattrs);

}  // namespace dsec::image
