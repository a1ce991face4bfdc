#include "node/network/secret_files.h"

#include <algorithm>

#include "os/file.h"

namespace dsec {
namespace {

constexpr const char* kSecretsFolder = "secrets-1";

struct SecretValues {
  std::vector<std::string> values;
  DSEC_WIRE(values)
};

}  // namespace

bool has_own_secrets(const network::Wishes& wishes) {
  return std::ranges::any_of(wishes.secrets, [](const auto& wish) { return wish.name.empty(); });
}

Result<> save_secrets(int folder, const std::string& id, const network::Wishes& wishes) {
  SecretValues stored;
  for (const network::SecretWish& wish : wishes.secrets) {
    stored.values.push_back(wish.value);
  }
  DSEC_TRY(secrets, ensure_directory(folder, kSecretsFolder, 0700));
  return replace_file(secrets.get(), id, wire::encode_fields(stored), 0600);
}

void load_secrets(int folder, const std::string& id, network::Wishes& wishes) {
  SecretValues stored;
  wire::decode_fields(read_file(folder, cat(kSecretsFolder, '/', id)).value_or(""), stored);
  stored.values.resize(wishes.secrets.size());
  for (size_t index = 0; index < wishes.secrets.size(); ++index) {
    wishes.secrets[index].value = stored.values[index];
  }
}

void remove_secrets(int folder, const std::string& id) {
  unlinkat(folder, cat(kSecretsFolder, '/', id).c_str(), 0);
}

void remove_secrets_unless(int folder, const std::function<bool(const std::string& id)>& is_live) {
  const auto secrets = open_directory(folder, kSecretsFolder);
  const auto ids = secrets.and_then([](const Fd& opened) { return list_directory(opened.get()); });
  for (const std::string& id : ids.value_or(std::vector<std::string>())) {
    if (!is_live(id)) {
      remove_secrets(folder, id);
    }
  }
}

}  // namespace dsec
