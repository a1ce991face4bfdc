// Which owners and extended attributes a layer keeps, and in what form.
#pragma once

#include "image/entry.h"

namespace dsec::image {

constexpr const char* kAccessAcl = "system.posix_acl_access";
constexpr const char* kDefaultAcl = "system.posix_acl_default";
constexpr const char* kCapability = "security.capability";
constexpr const char* kOpaqueXattr = "trusted.overlay.opaque";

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
//
// For a sandbox's file, `first_id` is the host's id for its root, which ids are shifted back by.
Result<Xattrs> filter_xattrs(const Xattrs& xattrs, std::optional<uint32_t> first_id = {});

// Whether overlayfs keeps a folder with these xattrs from merging with lower ones.
bool is_opaque(const Xattrs& xattrs);

}  // namespace dsec::image
