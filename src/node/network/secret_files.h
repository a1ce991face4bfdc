// The values of the secrets that creates gave, for the next server. A file lasts as long as its
// sandbox. These block.
#pragma once

#include <functional>

#include "network/wishes.h"

namespace dsec {

bool has_own_secrets(const network::Wishes& wishes);

// `folder` is the network's.
Result<> save_secrets(int folder, const std::string& id, const network::Wishes& wishes);
void load_secrets(int folder, const std::string& id, network::Wishes& wishes);
void remove_secrets(int folder, const std::string& id);
void remove_secrets_unless(int folder, const std::function<bool(const std::string& id)>& is_live);

}  // namespace dsec
