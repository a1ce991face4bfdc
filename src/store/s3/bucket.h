// Signed requests for the keys under one prefix of one bucket.
#pragma once

#include "store/address.h"
#include "store/s3/transport.h"

namespace dsec::store {

// A write is answered only when it is durable, and a listing can take a search.
constexpr Duration kWritePatience = 30s;
constexpr Duration kListPatience = 15s;

class Bucket {
 public:
  Bucket(StoreAddress address, S3Endpoint endpoint, std::string prefix);

  const StoreAddress& address() const { return address_; }
  const std::string& prefix() const { return prefix_; }

  // One attempt. An empty key means the bucket itself. Any status is a success here.
  Result<Answer> send(const std::string& key, Request request);

  // The same, but only 200 and 204 are successes.
  Result<Answer> demand(const std::string& key, const Request& request);

  // The error for an answer that is not the expected one.
  Failure refused(const std::string& key, const Request& request, const Answer& answer) const;

 private:
  std::string describe(const std::string& key, const Request& request) const;

  StoreAddress address_;
  S3Endpoint endpoint_;
  std::string prefix_;
  Transport transport_;
};

}  // namespace dsec::store
