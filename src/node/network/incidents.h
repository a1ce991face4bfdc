// Turns what the gateway has seen into the audit's findings.
#pragma once

#include "node/audit/findings.h"
#include "node/network/networks.h"

namespace dsec {

void report_incidents(Networks& networks, Findings& findings);

}  // namespace dsec
