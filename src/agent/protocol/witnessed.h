// The system calls that no honest program makes in a sandbox, and the file that counts them.
#pragma once

#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <string_view>

namespace dsec::protocol {

// It holds if the argument's lower half, masked, is the value.
struct ArgumentTest {
  uint32_t argument = 0;
  uint32_t mask = 0;
  uint32_t value = 0;
};

struct WitnessedCall {
  std::string_view name;
  uint32_t number;
  int error;  // What the policy would answer. Zero: the call goes ahead, and has no effect.
  ArgumentTest tests[2] = {};
};

constexpr uint32_t kWholeArgument = UINT32_MAX;
constexpr uint32_t kNewUserNamespace = 0x10000000;

// Old witnesses outlive an upgrade, so add calls at the end.
constexpr WitnessedCall kWitnessedCalls[] = {
    {"acct", SYS_acct, EPERM},
    {"bpf", SYS_bpf, EPERM},
    {"clock_settime", SYS_clock_settime, EPERM},
    {"settimeofday", SYS_settimeofday, EPERM},
    {"init_module", SYS_init_module, EPERM},
    {"finit_module", SYS_finit_module, EPERM},
    {"delete_module", SYS_delete_module, EPERM},
    {"kexec_load", SYS_kexec_load, ENOSYS},
    {"kexec_file_load", SYS_kexec_file_load, ENOSYS},
    {"reboot", SYS_reboot, EPERM},
    {"swapon", SYS_swapon, EPERM},
    {"swapoff", SYS_swapoff, EPERM},
    {"setns", SYS_setns, EPERM},
    {"open_by_handle_at", SYS_open_by_handle_at, ENOSYS},
    {"pidfd_getfd", SYS_pidfd_getfd, ENOSYS},
    {"unshare of a user namespace",
     SYS_unshare,
     EPERM,
     {{0, kNewUserNamespace, kNewUserNamespace}}},
    {"socket of AF_VSOCK", SYS_socket, ENOSYS, {{0, kWholeArgument, AF_VSOCK}}},
    {"ptrace of the agent", SYS_ptrace, 0, {{1, kWholeArgument, 1}}},
    {"process_vm_readv of the agent", SYS_process_vm_readv, 0, {{0, kWholeArgument, 1}}},
    {"process_vm_writev of the agent", SYS_process_vm_writev, 0, {{0, kWholeArgument, 1}}},
    {"SIGKILL to the agent", SYS_kill, 0, {{0, kWholeArgument, 1}, {1, kWholeArgument, SIGKILL}}},
    {"SIGSTOP to the agent", SYS_kill, 0, {{0, kWholeArgument, 1}, {1, kWholeArgument, SIGSTOP}}},
};

// In a container's folder: one WitnessedCount for each of those, in order, as far as it is needed.
constexpr std::string_view kWitnessFile = "witnessed-1";

struct WitnessedCount {
  uint64_t count = 0;
  int64_t last_at_us = 0;
};

}  // namespace dsec::protocol
