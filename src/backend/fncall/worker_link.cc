#include "backend/fncall/worker_link.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

namespace dsec::fncall {
namespace {

constexpr Duration kPatience = 30s;

Result<DeviceNode> resolve(const Gpu::Node& node) {
  const std::string path = node.path.substr(std::size("/dev/") - 1);
  if (node.major != 0) {
    return DeviceNode{path, node.major, node.minor};
  }
  struct stat status{};
  DSEC_SYS(stat(node.host_path.c_str(), &status), node.host_path);
  if (!S_ISCHR(status.st_mode)) {
    return fail(Code::internal, node.host_path, " is not a character device");
  }
  return DeviceNode{path, major(status.st_rdev), minor(status.st_rdev)};
}

Result<> add_gpu(const Gpu& gpu, container::Fittings& fittings) {
  std::vector<DeviceNode> nodes;
  for (const Gpu::Node& node : gpu.nodes) {
    DSEC_TRY(resolved, resolve(node));
    nodes.push_back(std::move(resolved));
  }
  DSEC_CHECK(fittings.add_devices(nodes));
  for (const Gpu::Mount& mount : gpu.mounts) {
    DSEC_CHECK(fittings.add_host_path(mount.host_path, mount.path, false));
  }
  return {};
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool is_sound(const protocol::Called& called, uint64_t max_output_bytes, bool wants_artefacts) {
  constexpr uint64_t kRoomForNotes = kKiB;
  uint64_t size = 0;
  for (const protocol::File& file : called.artefacts) {
    size += file.content.size();
  }
  const protocol::Finished& finished = called.finished;
  return finished.outcome <= protocol::Outcome::out_of_memory &&
         std::max(finished.out.size(), finished.err.size()) <= max_output_bytes + kRoomForNotes &&
         called.artefacts.size() <= (wants_artefacts ? protocol::kMostArtefacts : 0) &&
         size <= protocol::kLargestArtefacts &&
         std::ranges::all_of(called.artefacts, is_plain_name, &protocol::File::path);
}

}  // namespace

Result<container::Fittings> worker_fittings(const Gpu* gpu) {
  container::Fittings fittings{.role = protocol::Role::worker, .pinned = false};
  if (const auto added = gpu != nullptr ? add_gpu(*gpu, fittings) : ok(); !added) {
    return fail(Code::unsupported, "the CDI spec of ", gpu->names.front(), " does not fit this ",
                "machine (", added.error().message, "); generate it again, and restart the server");
  }
  return fittings;
}

Task<Result<protocol::Ready>> WorkerLink::prepare(const protocol::Prepare& request) {
  const std::string frame = wire::encode(request);
  DSEC_CO_CHECK(co_await link_.send(frame));
  co_return co_await link_.expect<protocol::Ready>(after(protocol::kBootPatience + 3 * kPatience));
}

Task<Result<protocol::Called>> WorkerLink::call(const protocol::Call& call,
                                                const TimeLeft& time_left) {
  const uint64_t max_output_bytes = call.max_output_bytes;
  const bool wants_artefacts = !call.artefacts.empty();
  {
    const std::string frame = wire::encode(call);
    DSEC_CO_CHECK(co_await link_.send(frame));
  }
  auto frame = co_await link_.receive_in_time(time_left);
  if (!frame && frame.error().os_error == ETIMEDOUT) {
    frame = co_await link_.receive(after(kPatience));
  }
  DSEC_CO_TRY(called, frame.and_then(AgentLink::read<protocol::Called>));
  if (!is_sound(called, max_output_bytes, wants_artefacts)) {
    co_return fail(Code::internal, "its answer makes no sense");
  }
  co_return std::move(called);
}

Task<Result<protocol::Ready>> WorkerLink::recover() {
  return link_.expect<protocol::Ready>(after(2 * kPatience));
}

}  // namespace dsec::fncall
