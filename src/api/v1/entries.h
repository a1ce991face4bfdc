// A trajectory's entries as JSON. Requests come out as the bodies that would repeat them.
#pragma once

#include "trajectory/entry.h"

namespace dsec::api::v1 {

// Adds a line. Any thread may call it.
Result<> append_entry(std::string_view sandbox_id, const trajectory::Entry& entry,
                      std::string& lines);

// Its kind, and its JSON.
std::string describe_request(trajectory::Kind kind, std::string_view request);

}  // namespace dsec::api::v1
