#include "cluster/etcd.h"

#include <boost/json/serialize.hpp>

#include "base/crypto.h"
#include "base/scope_exit.h"
#include "cluster/json_reading.h"

namespace dsec::cluster {
namespace {

constexpr unsigned kMostInFlight = 64;
constexpr Duration kReadPatience = 3s;
constexpr Duration kWritePatience = 5s;

Failure etcd_failure(Error error) {
  return Failure(
      Error{Code::node_unavailable, "etcd does not answer: " + error.message, error.executed});
}

}  // namespace

Result<std::unique_ptr<Etcd>> Etcd::open(const Settings& settings) {
  auto etcd = std::make_unique<Etcd>();
  etcd->prefix_ = cat('/', settings.name, '/');
  for (const std::string& url : settings.etcd) {
    DSEC_TRY(origin, http::parse_origin(url));
    if (origin.secure && !etcd->tls_) {
      DSEC_TRY(tls, http::Tls::for_client(settings.etcd_tls));
      etcd->tls_ = tls;
    }
    etcd->members_.push_back(origin);
  }
  return etcd;
}

// A member that is cut off from the others then refuses, and ends its watches.
http::Message Etcd::message_for(std::string_view route, const Json& request) const {
  return {
      "POST", cat("/v3/", route), {{"Grpc-Metadata-Hasleader", "true"}}, json::serialize(request)};
}

Task<Result<json::object>> Etcd::ask_member(const http::Message& message, Duration patience) {
  const size_t failures = failures_;
  const http::Patience wait{after(patience)};
  std::erase_if(idle_, [](const auto& link) { return !link->is_reusable(); });
  if (idle_.empty()) {
    DSEC_CO_TRY(opened, co_await http::Link::open(members_[failures % members_.size()], tls_.get(),
                                                  wait.deadline));
    idle_.push_back(std::move(opened));
  }
  std::unique_ptr<http::Link> link = std::move(idle_.back());
  idle_.pop_back();
  DSEC_CO_TRY(reply, co_await link->exchange(message, wait));
  json::object answer = object_in(reply.body);
  if (reply.status != 200 || answer.empty() || answer.contains("error")) {
    co_return Failure(Error{Code::node_unavailable,
                            cat("status ", reply.status, ", ", quote(reply.body)),
                            Executed::unknown});
  }
  if (failures == failures_) {
    idle_.push_back(std::move(link));
  }
  co_return answer;
}

// Tries each member at most once.
Task<Result<json::object>> Etcd::call(std::string_view route, const Json& request,
                                      Duration patience, bool may_repeat) {
  const http::Message message = message_for(route, request);
  for (size_t tried = 1;; ++tried) {
    const size_t failures = failures_;
    auto answer = co_await ask_member(message, patience);
    if (answer) {
      co_return answer;
    }
    if (failures == failures_) {
      ++failures_;
      idle_.clear();
    }
    if (may_repeat) {
      answer.error().executed = Executed::no;
    }
    if (tried == members_.size() || answer.error().executed != Executed::no) {
      co_return etcd_failure(answer.error());
    }
  }
}

Task<Result<json::object>> Etcd::call_in_turn(std::string_view route, const Json& request,
                                              Duration patience, bool may_repeat) {
  const Gate::Obstacle crowd = [this] {
    return in_flight_ >= kMostInFlight ? "etcd is behind" : "";
  };
  const Abandoned never = [] { return false; };
  if (const auto passed = co_await turn_.pass(crowd, after(30s), never); !passed) {
    co_return fail(Code::node_unavailable, "etcd is behind with this node's requests; try again");
  }
  ++in_flight_;
  const ScopeExit leave([this] {
    --in_flight_;
    turn_.poke();
  });
  co_return co_await call(route, request, patience, may_repeat);
}

// The prefix ends in a slash, and "0" comes next.
json::object Etcd::keys_under(const std::string& prefix) const {
  const std::string first = prefix_ + prefix;
  return {{"key", to_base64(first)},
          {"range_end", to_base64(first.substr(0, first.size() - 1) + '0')}};
}

EtcdEntry Etcd::entry_in(const Json& pair) const {
  const std::string key = from_base64(text_at(pair, "key")).value_or("");
  return {key.substr(std::min(key.size(), prefix_.size())),
          from_base64(text_at(pair, "value")).value_or(""), number_in(pair, "mod_revision")};
}

Task<Result<EtcdListing>> Etcd::range(const Json& request) {
  DSEC_CO_TRY(answer, co_await call_in_turn("kv/range", request, kReadPatience, true));
  EtcdListing listing{.revision = number_in(object_at(answer, "header"), "revision")};
  for (const json::value& pair : array_at(answer, "kvs")) {
    if (pair.is_object()) {
      listing.entries.push_back(entry_in(pair.get_object()));
    }
  }
  co_return listing;
}

Task<Result<EtcdEntry>> Etcd::get(std::string key) {
  json::object request;
  request["key"] = to_base64(prefix_ + key);
  DSEC_CO_TRY(listing, co_await range(request));
  listing.entries.push_back({key});
  co_return listing.entries.front();
}

Task<Result<EtcdListing>> Etcd::list(std::string prefix) {
  const json::object request = keys_under(prefix);
  co_return co_await range(request);
}

Task<Result<int64_t>> Etcd::commit(const Transaction& transaction) {
  json::array conditions;
  for (const auto& [key, revision] : transaction.unchanged) {
    json::object& condition = conditions.emplace_back(nullptr).emplace_object();
    condition["key"] = to_base64(prefix_ + key);
    condition["target"] = "MOD";
    condition["mod_revision"] = cat(revision);
  }
  json::array writes;
  for (const EtcdWrite& write : transaction.writes) {
    json::object& operation = writes.emplace_back(nullptr).emplace_object();
    json::object& fields =
        operation[write.value ? "request_put" : "request_delete_range"].emplace_object();
    fields["key"] = to_base64(prefix_ + write.key);
    if (write.value) {
      fields["value"] = to_base64(*write.value);
      fields["lease"] = cat(write.lease);
    }
  }
  json::object request;
  request["compare"] = std::move(conditions);
  request["success"] = std::move(writes);
  DSEC_CO_TRY(answer, co_await call_in_turn("kv/txn", request, kWritePatience, false));
  co_return answer["succeeded"] == true ? number_in(object_at(answer, "header"), "revision") : 0;
}

Task<Result<int64_t>> Etcd::grant(Duration ttl) {
  json::object request;
  request["TTL"] = ttl / 1s;
  DSEC_CO_TRY(answer, co_await call("lease/grant", request, kReadPatience, true));
  co_return number_in(answer, "ID");
}

Task<Result<Duration>> Etcd::renew(int64_t lease, Duration patience) {
  json::object request;
  request["ID"] = cat(lease);
  DSEC_CO_TRY(answer, co_await call("lease/keepalive", request, patience, true));
  co_return Duration(std::chrono::seconds(number_in(object_at(answer, "result"), "TTL")));
}

Task<Result<>> Etcd::watch(std::string prefix, int64_t revision, Deadline deadline,
                           const ChangeSink& sink) {
  json::object request;
  json::object& range = request["create_request"].emplace_object() = keys_under(prefix);
  range["start_revision"] = cat(revision + 1);
  const http::Message message = message_for("watch", request);
  const size_t failures = failures_;
  http::Patience patience{deadline};
  patience.check = [&] {
    return failures == failures_ ? ok() : fail(Code::node_unavailable, "the member has failed");
  };
  DSEC_CO_TRY(link, co_await http::Link::open(members_[failures % members_.size()], tls_.get(),
                                              after(kReadPatience)));
  DSEC_CO_CHECK(co_await link->begin(message, message.body.size(), patience));
  DSEC_CO_CHECK(co_await link->read_head(patience));
  for (std::string lines; true;) {
    const auto piece = co_await link->read_some(patience);
    if (!piece || piece->empty()) {
      co_return Clock::now() >= deadline ? ok()
                                         : fail(Code::node_unavailable, "the watch has ended");
    }
    lines += *piece;
    for (size_t end = lines.find('\n'); end != std::string::npos; end = lines.find('\n')) {
      const json::object line = object_in(std::string_view(lines).substr(0, end));
      lines.erase(0, end + 1);
      const json::object& result = object_at(line, "result");
      if (result.empty() || result.contains("canceled")) {
        co_return fail(Code::node_unavailable, "the watch was cancelled");
      }
      std::vector<EtcdEntry> changes;
      for (const json::value& event : array_at(result, "events")) {
        const json::object fields = event.is_object() ? event.get_object() : json::object();
        changes.push_back(entry_in(object_at(fields, "kv")));
        if (text_at(fields, "type") == "DELETE") {
          changes.back().value.reset();
        }
      }
      sink(changes);
    }
  }
}

}  // namespace dsec::cluster
