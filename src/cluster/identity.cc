#include "cluster/identity.h"

#include <boost/json/serialize.hpp>

#include "agent/protocol/wire.h"
#include "base/crypto.h"
#include "base/log.h"
#include "cluster/json_reading.h"
#include "cluster/shared_records.h"
#include "os/file.h"

namespace dsec::cluster {
namespace {

const std::string kClusterKey = "cluster";

// The node's file.
struct Remembered {
  uint64_t format = 1;
  std::string machine = random_hex(8);
  std::string place;       // The cluster's name and its store's location.
  std::string store_half;  // Of the secret, unless one is configured. It also tells the store.
  std::string record;      // As etcd had it.
  DSEC_WIRE(format, machine, place, store_half, record)
};

// Its own inverse.
std::string sealed(std::string text, const std::string& secret) {
  std::string stream;
  for (size_t block = 0; stream.size() < 2 * text.size(); ++block) {
    stream += hmac_hex(secret, cat("api key ", block));
  }
  for (size_t index = 0; index < text.size(); ++index) {
    text[index] = static_cast<char>(
        text[index] ^ parse_number<uint8_t>(stream.substr(2 * index, 2), 16).value_or(0));
  }
  return text;
}

std::string secret_from(const Settings& settings, const std::string& store_half,
                        const std::string& salt) {
  return hmac_hex(settings.secret.empty() ? store_half : settings.secret, salt);
}

// Empty if the store has none, and is not to get one.
Result<std::string> read_store_half(const StoreAddress& address, const Settings& settings,
                                    const std::string& machine, bool is_founding) {
  DSEC_TRY(store, ObjectStore::open(address, machine + "-cluster"));
  const std::string key = "clusters/" + settings.name;
  DSEC_CHECK(store->prepare());
  if (is_founding) {
    DSEC_CHECK(store->put_new(key, random_hex(32)));
  }
  auto half = store->get(key, kKiB);
  return !half && half.error().code == Code::not_found ? "" : half;
}

std::string new_record(const Settings& settings, const std::string& store_half,
                       const std::string& api_key) {
  const std::string salt = random_hex(32);
  const std::string secret = secret_from(settings, store_half, salt);
  return json::serialize(json::object{{"protocol", kProtocol},
                                      {"store", sha256_hex(store_half)},
                                      {"salt", salt},
                                      {"secret", settings.secret.empty() ? "made" : "configured"},
                                      {"secret_check", hmac_hex(secret, "check")},
                                      {"api_key", to_base64(sealed(api_key, secret))}});
}

Result<Identity> identity_in(const Remembered& known, const Settings& settings,
                             const StoreAddress& store) {
  const json::object record = object_in(known.record);
  if (const int64_t protocol = number_in(record, "protocol"); protocol != kProtocol) {
    return fail(Code::unsupported, "the cluster speaks protocol version ", protocol,
                ", and this dsec ", kProtocol,
                "; run a dsec that speaks the same, or give another cluster.name");
  }
  if (text_at(record, "store") != sha256_hex(known.store_half)) {
    return fail(Code::invalid_request, quote(store.location),
                " is not the cluster's store; give the same --store ",
                "as on the other nodes, and check that it is mounted");
  }
  const std::string secret = secret_from(settings, known.store_half, text_at(record, "salt"));
  if (!same_secret(text_at(record, "secret_check"), hmac_hex(secret, "check"))) {
    return fail(Code::unauthenticated, "this node's secret is not the cluster's; ",
                text_at(record, "secret") == "made" ? "the cluster made its own, so set no"
                                                    : "set the same",
                " cluster.secret_file or DSEC_CLUSTER_SECRET");
  }
  return Identity{known.machine, secret,
                  sealed(from_base64(text_at(record, "api_key")).value_or(""), secret)};
}

Task<Result<EtcdEntry>> await_record(Etcd& etcd, Deadline deadline) {
  for (bool has_warned = false; true; has_warned = true) {
    auto entry = co_await etcd.get(kClusterKey);
    if (entry || Clock::now() >= deadline) {
      co_return entry;
    }
    if (!has_warned) {
      log_warning(entry.error().message, "; waiting for it");
    }
    co_await sleep_for(200ms);
  }
}

}  // namespace

Task<Result<Identity>> establish_identity(Etcd& etcd, const Settings& settings,
                                          const StoreAddress& store, const std::string& folder,
                                          const Founder& founder) {
  const std::string path = folder + "/identity";
  Remembered known;
  if (!wire::decode_fields(read_file(AT_FDCWD, path).value_or(""), known) || known.format != 1) {
    co_return fail(Code::unsupported, path,
                   " is damaged, or was written by a later dsec; remove it");
  }
  const std::string place = cat(settings.name, ' ', store.location);
  const bool is_known = known.place == place;
  auto entry = co_await await_record(etcd, after(is_known ? 0s : 15s));
  if (!entry && is_known) {
    log_warning(entry.error().message, "; going on with what this node knows of the cluster");
    co_return identity_in(known, settings, store);
  }
  DSEC_CO_CHECK(entry);
  if (!is_known || entry->value != known.record) {
    DSEC_CO_TRY(half, read_store_half(store, settings, known.machine, !entry->value));
    known.store_half = half;
  }
  if (!entry->value) {
    Transaction founding;
    founding.unchanged.emplace_back(kClusterKey, 0);
    founding.writes.push_back(
        {kClusterKey, new_record(settings, known.store_half, founder.api_key)});
    DSEC_CO_TRY(revision, co_await etcd.commit(founding));
    if (revision != 0) {
      DSEC_CO_CHECK(co_await upload_records(etcd, founder.records));
    }
    entry = co_await await_record(etcd, after(5s));
    DSEC_CO_CHECK(entry);
  }
  known.place = place;
  known.record = entry->value.value_or("");
  DSEC_CO_TRY(identity, identity_in(known, settings, store));
  DSEC_CO_CHECK(replace_file(AT_FDCWD, path, wire::encode_fields(known), 0600));
  co_return identity;
}

}  // namespace dsec::cluster
