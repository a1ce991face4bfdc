#include "node/network/incidents.h"

namespace dsec {
namespace {

audit::FindingKind finding_for(network::Offence offence) {
  switch (offence) {
    case network::Offence::port_scan:
      return audit::FindingKind::port_scan;
    case network::Offence::flood:
      return audit::FindingKind::flood;
    case network::Offence::denied_connection:
      break;
  }
  return audit::FindingKind::denied_connection;
}

}  // namespace

void report_incidents(Networks& networks, Findings& findings) {
  networks.report_to([&findings](const SandboxPtr& sandbox, const network::Incident& incident) {
    if (sandbox->record.serial != 0) {  // A verifier has no findings.
      findings.report(sandbox, finding_for(incident.offence), incident.detail,
                      static_cast<int64_t>(incident.at_ms));
    }
  });
  findings.before_reading(
      [&networks](SandboxPtr sandbox) { return networks.flush(std::move(sandbox)); });
}

}  // namespace dsec
