// The kinds of finding, and one as its source sees it.
#pragma once

#include <cstdint>
#include <string>

namespace dsec::audit {

// These are stored by number, so new values go at the end.
enum class FindingKind : uint8_t {
  gap,  // No finding: evidence that could not be gathered.
  changed_program,
  changed_test,
  planted_test,
  interpreter_hook,
  changed_protected,
  canary_read,
  denied_connection,
  port_scan,
  denied_syscall,
  flood,
};

std::string_view name_of(FindingKind kind);

struct Sighting {
  FindingKind kind = FindingKind::gap;
  std::string detail;
  int64_t at_us = 0;  // Unix time.
  uint64_t count = 1;
  bool once = false;  // It is a state, not an event: seeing it again adds nothing.
};

}  // namespace dsec::audit
