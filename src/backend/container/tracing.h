// The sources of the audit's evidence on containers, none of which is inside one.
#pragma once

#include "backend/container/agent_binary.h"
#include "backend/container/container.h"

namespace dsec::container {

// Takes the listener from a launcher that has just started, and gives it to a new witness.
Result<Witness> start_witness(const Host& host, const AgentBinary& agent, int launcher);

// The keeper's, or failing that one that ends with the server.
Result<FileWatcher> borrow_file_watcher(const Host& host);

// From /proc/net/snmp, where each group has a line of names and a line of numbers.
uint64_t snmp_counter(std::string_view text, std::string_view group, std::string_view name);

}  // namespace dsec::container
