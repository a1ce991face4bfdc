// A VM's state, written out: for a pause, a fork, a template or a snapshot.
#include <sys/stat.h>

#include "backend/container/container.h"
#include "backend/vm/guest_files.h"
#include "backend/vm/memory_files.h"
#include "backend/vm/vm.h"
#include "image/disk_image.h"
#include "os/counters.h"
#include "os/tree.h"

namespace dsec::vm {
namespace {

// All of a saved VM but its memory and its devices.
Result<> copy_rest(const Hardware& hardware, int from, int to) {
  DSEC_CHECK(copy_file(from, to, file::kConsole, 0600));
  if (hardware.disk_bytes > 0) {
    DSEC_CHECK(copy_file(from, to, file::kDisk, 0600));
  }
  return put_file(to, file::kHardware, wire::encode_fields(hardware));
}

Result<Fd> stage_disk(const Hardware& hardware, int from, int scratch) {
  const auto parts = split(hardware.chain.back(), '.');
  const image::DiskFile top{static_cast<uint32_t>(hardware.chain.size()),
                            parse_number<uint64_t>(parts[1]).value_or(0), true};
  DSEC_TRY(root, ensure_directory(scratch, "changes", 0755));
  DSEC_TRY(disks, ensure_directory(root.get(), std::string(image::kDiskFolder), 0755));
  DSEC_CHECK(copy_file(from, disks.get(), file::kDisk, 0444));
  DSEC_SYS(renameat(disks.get(), file::kDisk.c_str(), disks.get(), top.name().c_str()), "rename");
  return std::move(root);
}

}  // namespace

// No byte may be on its way, in either direction, or it would be lost or come twice.
Task<Result<>> Vm::stand_still() {
  if (const auto catching_up = catching_up_) {
    co_await catching_up->wait();
  }
  DSEC_CO_TRY(monitor, running());
  DSEC_CO_CHECK(co_await monitor->stop());
  line_->hold();
  // A stopped guest has only its queue to send.
  constexpr int kMostRounds = 32;
  for (int round = 0; alive() && (round == 0 || line_->drain()); ++round) {
    if (const Fate fate = co_await monitor->check(); fate != Fate::alive || round == kMostRounds) {
      end(fate == Fate::alive ? Fate::lost : fate);
    }
  }
  DSEC_CO_CHECK(running());
  co_return ok();
}

Task<Result<>> Vm::go_on() {
  DSEC_CO_TRY(monitor, running());
  const auto ran = co_await monitor->run();
  if (!ran) {
    end(Fate::lost);
  } else if (hardware.has_agent) {
    line_->release();
  }
  co_return ran;
}

Result<> Vm::write_memory(const WrittenPages& pages, int target) const {
  if (target == folder()) {
    DSEC_CHECK(check_room(pages.bytes()));
    return keep_pages(pages, folder());
  }
  DSEC_CHECK(check_room(pages.bytes() + space_of(folder(), file::kMemory) +
                        space_of(folder(), file::kDisk)));
  DSEC_CHECK(merge_pages(pages, folder(), target, hardware.memory_bytes));
  return copy_rest(hardware, folder(), target);
}

uint64_t Vm::suspended_bytes() const { return space_of(folder(), file::kPages); }

// Into its own folder, as a pause does, or else as a saved VM.
Task<Result<>> Vm::write_state(int target) {
  DSEC_CO_CHECK(co_await stand_still());
  DSEC_CO_TRY(monitor, running());
  DSEC_CO_TRY(devices, create_file(target, file::kDevices, 0400));
  DSEC_CO_CHECK(co_await monitor->save(devices.get()));
  DSEC_CO_CHECK(running());
  DSEC_CO_TRY(address, monitor->memory_address());
  DSEC_CO_TRY(process, static_cast<const container::Container&>(*jail_).open_work_process());
  const Job write = [&]() -> Result<> {
    freed_bytes_ = read_counter(process.get(), "status", "RssAnon:").value_or(0) * kKiB;
    DSEC_TRY(pages, WrittenPages::of_process(process.get(), address, hardware.memory_bytes));
    return write_memory(pages, target);
  };
  trim_console();
  DSEC_CO_CHECK(co_await blocking(write));
  // A process that was dying meanwhile had no pages.
  if (const Fate fate = co_await monitor->check(); fate != Fate::alive) {
    end(fate);
  }
  DSEC_CO_CHECK(running());
  co_return ok();
}

Task<Result<>> Vm::suspend() {
  const auto self = shared_from_this();
  if (is_suspended()) {
    co_return ok();
  }
  auto written = co_await write_state(folder());
  written = written.and_then([&] { return write_record(""); });
  if (!written) {
    for (const std::string& part : {file::kDevices, file::kPages, file::kPageRuns}) {
      unlinkat(folder(), part.c_str(), 0);
    }
    co_await go_on();
    co_return written;
  }
  co_await end_monitor();
  co_return ok();
}

// What a pause wrote is still in the page cache.
uint64_t Vm::reclaim(const std::atomic<bool>& cancelled) const {
  for (const std::string& part : {file::kPages, file::kDevices, file::kDisk}) {
    if (const auto file = open_at(folder(), part, O_RDONLY); file && !cancelled) {
      sync_file_range(file->get(), 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT);
      posix_fadvise(file->get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  }
  return freed_bytes_;
}

Task<Result<uint64_t>> Vm::save(int target) {
  const auto self = shared_from_this();
  const Job from_files = [&]() -> Result<> {
    DSEC_TRY(pages, WrittenPages::of_suspended(folder()));
    DSEC_CHECK(link_file(folder(), target, file::kDevices));
    return write_memory(pages, target);
  };
  if (is_suspended()) {
    DSEC_CO_CHECK(co_await blocking(from_files));
  } else {
    const auto written = co_await write_state(target);
    co_await go_on();
    DSEC_CO_CHECK(written);
  }
  co_return measure_tree(target, ".");
}

Task<Result<>> Vm::freeze_work(bool frozen) {
  const auto self = shared_from_this();
  const std::string request = wire::encode(protocol::Freeze{frozen});
  DSEC_CO_CHECK(co_await call<protocol::Done>(protocol::Service::control, request, 180s));
  co_return ok();
}

Task<Result<image::OpenRoot>> Vm::open_changes(int scratch) {
  const auto self = shared_from_this();
  if (!hardware.full) {
    DSEC_CO_TRY(control, open_stream(protocol::Service::control));
    // A renamed folder of the image is sent too.
    co_return guest_roots(std::move(control), hardware.disk_bytes + hardware.layer_bytes);
  }
  const auto root = std::make_shared<Fd>();
  const Job stage = [&]() -> Result<> {
    DSEC_CHECK(check_room(space_of(folder(), file::kDisk)));
    return stage_disk(hardware, folder(), scratch).map([&](Fd fd) { *root = std::move(fd); });
  };
  const bool runs = !is_suspended();
  Result<> staged;
  if (runs) {
    staged = co_await stand_still();
  }
  if (staged) {
    staged = co_await blocking(stage);
  }
  if (runs) {
    co_await go_on();
  }
  DSEC_CO_CHECK(staged);
  co_return
      [root](image::SandboxFile::Side side) { return image::SandboxFile::root(root->get(), side); };
}

}  // namespace dsec::vm
