// A node's settings for its cluster.
#pragma once

#include <vector>

#include "http/tls.h"

namespace dsec::cluster {

// Of all that nodes say to each other and keep in etcd. Within one, fields are only added at the
// end.
constexpr int64_t kProtocol = 1;

struct Settings {
  std::vector<std::string> etcd;  // Empty: this is one machine.
  http::TlsFiles etcd_tls;
  std::string name = "dsec";
  std::string advertise;
  std::string secret_file;
  std::string secret;  // Empty: the first node makes one.
  std::vector<std::string> labels;
  bool overflow = false;
  bool has_vms = false;
  int64_t lease_s = 10;
  double lost_after_s = 30;
  double report_wait_s = 0.02;
  double checkpoint_s = 60;
};

}  // namespace dsec::cluster
