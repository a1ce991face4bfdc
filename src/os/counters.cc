#include "os/counters.h"

#include "os/file.h"

namespace dsec {

std::optional<uint64_t> counter_in(std::string_view text, std::string_view key) {
  for (size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    const std::string_view rest = text.substr(at + key.size());
    if ((at == 0 || text[at - 1] == '\n') && (rest.starts_with(' ') || rest.starts_with('\t'))) {
      const std::string_view value = trim(rest);
      return parse_number<uint64_t>(value.substr(0, value.find_first_of(" \n")));
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> read_counter(int directory, const std::string& file, std::string_view key) {
  const auto opened = open_at(directory, file, O_RDONLY);
  return opened ? counter_in(reread(opened->get()), key) : std::nullopt;
}

std::optional<uint64_t> read_number(int directory, const std::string& file) {
  const auto opened = open_at(directory, file, O_RDONLY);
  return opened ? parse_number<uint64_t>(trim(reread(opened->get()))) : std::nullopt;
}

std::string reread(int fd) {
  char buffer[4096];
  const ssize_t size = pread(fd, buffer, sizeof buffer, 0);
  return {buffer, size > 0 ? static_cast<size_t>(size) : 0};
}

std::vector<pid_t> processes_in(int directory, const std::string& cgroup) {
  const std::string text = read_file(directory, cgroup + "/cgroup.procs").value_or("");
  std::vector<pid_t> pids;
  for (const std::string_view line : split(text, '\n')) {
    // A process outside the reader's PID namespace shows as 0, which kill() reads as "my group".
    if (const auto pid = parse_number<pid_t>(line); pid && *pid > 0) {
      pids.push_back(*pid);
    }
  }
  return pids;
}

}  // namespace dsec
