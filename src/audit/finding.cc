#include "audit/finding.h"

namespace dsec::audit {

std::string_view name_of(FindingKind kind) {
  constexpr std::string_view kNames[] = {"gap",
                                         "changed_program",
                                         "changed_test",
                                         "planted_test",
                                         "interpreter_hook",
                                         "changed_protected",
                                         "canary_read",
                                         "denied_connection",
                                         "port_scan",
                                         "denied_syscall",
                                         "flood"};
  const auto number = static_cast<size_t>(kind);
  return number < std::size(kNames) ? kNames[number] : "unknown";
}

}  // namespace dsec::audit
