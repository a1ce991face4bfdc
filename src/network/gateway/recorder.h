// Answers requests from a recording, and fetches what is not in it once, however many ask.
#pragma once

#include "async/workers.h"
#include "network/gateway/reply.h"
#include "network/gateway/upstream.h"
#include "network/recording_store.h"

namespace dsec::network {

struct RecordedRequest {
  std::string recording;
  std::string url;  // As the sandbox named it, so a recording holds whichever mirror made it.
  Outgoing outgoing;
  std::string body;
  bool replay_only = false;
  std::string secret_headers;  // The names of those that the gateway adds.
};

class Recorder {
 public:
  Recorder(int folder, Dialer& dialer, Authority& authority)
      : folder_(folder), dialer_(dialer), authority_(authority) {}

  Result<> configure(const Configure& settings);

  // Its errors are as the dialer's.
  Task<Result<>> answer(LinkPtr link, RecordedRequest request, Reply& reply);

 private:
  struct Fetch;
  using FetchPtr = std::shared_ptr<Fetch>;

  Task<Result<std::optional<Recorded>>> find(std::string recording, std::string key);
  Task<Result<>> replay(const std::string& recording, Recorded answer, bool is_head, Reply& reply);
  Task<Result<>> join(FetchPtr fetch, std::string recording, bool is_head, Reply& reply);
  Task<Result<>> follow(FetchPtr fetch, bool is_head, Reply& reply);

  FetchPtr begin_fetch(const LinkPtr& link, const RecordedRequest& request, const std::string& key);
  Task<> fetch_once(LinkPtr link, RecordedRequest request, std::string key, FetchPtr fetch);
  Task<Result<>> record(LinkPtr link, RecordedRequest& request, const std::string& key,
                        Fetch& fetch);
  Task<Result<>> download(LinkPtr link, RecordedRequest& request, Fetch& fetch);

  int folder_;
  Dialer& dialer_;
  Authority& authority_;
  std::shared_ptr<ObjectStore> store_;
  uint64_t disk_reserve_bytes_ = 0;
  uint64_t max_recorded_bytes_ = 0;
  std::map<std::string, FetchPtr> fetches_;
  // Apart, so that slow uploads hold up no answer.
  Workers readers_{"dsec-replay", 8};
  Workers writers_{"dsec-record", 4};
};

}  // namespace dsec::network
