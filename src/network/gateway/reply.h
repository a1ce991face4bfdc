// The answer to one request of a sandbox.
#pragma once

#include "http/parser.h"
#include "network/gateway/channel.h"

namespace dsec::network {

class Reply {
 public:
  Reply(Channel& client, const http::MessageHead& request)
      : client_(client),
        is_head_(request.method == "HEAD"),
        http_1_0_(request.http_1_0),
        keep_alive_(request.keep_alive && !request.http_1_0) {}

  Task<Result<>> begin(unsigned status, http::Fields headers, std::optional<uint64_t> length);
  // An empty piece is the last.
  Task<Result<>> add(std::string_view piece);

  // An answer of the gateway's own, after which the connection is closed.
  Task<Result<>> refuse(unsigned status, std::string why);

  const Channel& client() const { return client_; }
  bool has_begun() const { return has_begun_; }
  bool keeps_alive() const { return keep_alive_; }
  void close_after() { keep_alive_ = false; }

 private:
  Channel& client_;
  bool is_head_;
  bool http_1_0_;
  bool keep_alive_;
  bool has_begun_ = false;
  bool has_body_ = false;
  bool chunked_ = false;
};

}  // namespace dsec::network
