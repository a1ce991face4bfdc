#include "backend/vm/qemu/qemu_monitor.h"

#include <ranges>

#include "backend/vm/memory_files.h"
#include "backend/vm/qemu/qmp.h"
#include "os/socket.h"

namespace dsec::vm {
namespace {

constexpr Duration kMigrationPatience = 120s;

constexpr const char* kCapabilities =
    R"({"capabilities":[{"capability":"x-ignore-shared","state":true},)"
    R"({"capability":"events","state":true}]})";

std::string_view json_of(bool value) { return value ? "true" : "false"; }

class QemuMonitor final : public Monitor, public std::enable_shared_from_this<QemuMonitor> {
 public:
  QemuMonitor(int folder, Fd socket, std::function<void(Fate)> on_end)
      : folder_(folder),
        on_end_(std::move(on_end)),
        qmp_(Qmp::open(std::move(socket),
                       [this](auto name, const json::value& event) { hear(name, event); })) {}
  ~QemuMonitor() override { qmp_->close(); }

  Task<Result<>> run() override { return order("cont"); }

  Task<Result<>> stop() override {
    stopping_ = true;
    const auto stopped = co_await order("stop");
    stopping_ = false;
    co_return stopped;
  }

  Task<Result<>> save(int file) override { return migrate("migrate", file); }
  Task<Result<>> restore(int file) override { return migrate("migrate-incoming", file); }
  Result<uint64_t> memory_address() const override { return planned_address(folder_, kMemoryPlan); }

  Task<Fate> check() override {
    const auto status = co_await qmp_->execute("query-status", "{}", -1, 10s);
    const std::string_view state = status ? text_at(*status, "/status") : "";
    if (state == "shutdown" || state == "guest-panicked" || state == "suspended") {
      co_return Fate::halted;
    }
    const bool is_sound = state == "running" || state == "paused" || state == "postmigrate" ||
                          state == "finish-migrate";
    co_return is_sound ? Fate::alive : Fate::lost;
  }

  std::string complaint() const override {
    const auto log = open_at(folder_, kMonitorLog, O_RDONLY).value_or(Fd());
    std::string text(600, '\0');
    text.resize(read_up_to(log.get(), text.data(), text.size()).value_or(0));
    std::ranges::replace_if(text, [](char letter) { return letter < ' '; }, ' ');
    return std::string(trim(text));
  }

  Task<Result<>> set_link(bool up) override {
    return order("set_link", cat(R"({"name":")", kCardName, R"(","up":)", json_of(up), '}'));
  }

  // All share one file, so each waits for the last.
  Task<Result<std::string>> screenshot() override {
    while (const auto other = photographing_) {
      co_await other->wait();
    }
    photographing_ = std::make_shared<Event>();
    const auto taken = co_await order("screendump", cat(R"({"format":"png","filename":")",
                                                        kJailedFolder, '/', kScreenFile, "\"}"));
    auto png = taken.and_then([&] { return read_file(folder_, kScreenFile, 16 * kMiB); });
    std::exchange(photographing_, nullptr)->set();
    co_return png;
  }

  Task<Result<>> set_keys(const Chord& keys, bool down) override {
    std::string events;
    for (const std::string& key : keys) {
      const std::string event = cat(R"(,{"type":"key","data":{"down":)", json_of(down),
                                    R"(,"key":{"type":"qcode","data":")", key, "\"}}}");
      events.insert(down ? events.size() : 0, event);
    }
    return send_input(events.substr(1));
  }

  Task<Result<>> move_pointer(double x, double y) override {
    const auto along = [](char axis, double fraction) {
      return cat(R"({"type":"abs","data":{"axis":")", axis, R"(","value":)",
                 static_cast<int>(fraction * 0x7fff), "}}");
    };
    return send_input(cat(along('x', x), ',', along('y', y)));
  }

  Task<Result<>> set_button(Button button, bool down) override {
    constexpr const char* kNames[] = {"", "left", "middle", "right", "wheel-up", "wheel-down"};
    return send_input(cat(R"({"type":"btn","data":{"down":)", json_of(down), R"(,"button":")",
                          kNames[static_cast<size_t>(button)], "\"}}"));
  }

  Task<Result<>> serve_vnc(int socket) override {
    const std::string name = cat(R"("fdname":"vnc)", ++viewers_, '"');
    DSEC_CO_CHECK(co_await order("getfd", cat('{', name, '}'), socket));
    co_return co_await order("add_client", cat(R"({"protocol":"vnc","skipauth":true,)", name, '}'));
  }

 private:
  Task<Result<>> order(std::string command, std::string arguments = "{}", int descriptor = -1) {
    DSEC_CO_CHECK(co_await qmp_->execute(std::move(command), std::move(arguments), descriptor));
    co_return ok();
  }

  Task<Result<>> send_input(const std::string& events) {
    return order("input-send-event", cat(R"({"events":[)", events, "]}"));
  }

  Task<Result<>> migrate(std::string command, int file) {
    migrated_.clear();
    migration_succeeded_ = false;
    DSEC_CO_CHECK(co_await order("migrate-set-capabilities", kCapabilities));
    DSEC_CO_CHECK(co_await order("getfd", R"({"fdname":"state"})", file));
    DSEC_CO_CHECK(co_await order(command, R"({"uri":"fd:state"})"));
    co_await migrated_.wait(after(kMigrationPatience));
    if (!migration_succeeded_) {
      co_return fail(Code::internal, "QEMU could not ", command == "migrate" ? "save" : "restore",
                     " the VM");
    }
    // The event comes a moment before QEMU takes "cont".
    for (const Deadline latest = after(10s); command == "migrate" && Clock::now() < latest;) {
      DSEC_CO_TRY(status, co_await qmp_->execute("query-status"));
      if (text_at(status, "/status") != "finish-migrate") {
        break;
      }
    }
    co_return ok();
  }

  void hear(std::string_view name, const json::value& event) {
    std::error_code ignored;
    if (name.empty()) {
      migrated_.set();
      end(Fate::lost);
    } else if (name == "MIGRATION") {
      const std::string_view status = text_at(event, "/data/status");
      if (status == "completed" || status == "failed") {
        migration_succeeded_ = status == "completed";
        migrated_.set();
      }
    } else if (name == "VSERPORT_CHANGE" && !std::exchange(checking_, true)) {
      const json::value* open = event.find_pointer("/data/open", ignored);
      checking_ = open != nullptr && *open == false;
      if (checking_) {
        spawn(find_out(weak_from_this(), Fate::unresponsive));
      }
    } else if (((name == "STOP" && !stopping_) || name == "SUSPEND") &&
               !std::exchange(checking_, true)) {
      spawn(find_out(weak_from_this(), Fate::lost));
    }
  }

  static Task<> find_out(std::weak_ptr<QemuMonitor> weak, Fate if_sound) {
    // An agent that goes because the guest is shutting down is followed by the halt.
    co_await sleep_for(if_sound == Fate::unresponsive ? 15s : 0s);
    if (const auto self = weak.lock()) {
      const Fate fate = co_await self->check();
      if (self.use_count() > 1) {
        self->end(fate == Fate::alive ? if_sound : fate);
      }
    }
  }

  void end(Fate fate) {
    if (const auto on_end = std::exchange(on_end_, nullptr)) {
      on_end(fate);
    }
  }

  int folder_;
  std::function<void(Fate)> on_end_;
  std::shared_ptr<Qmp> qmp_;
  Event migrated_;
  std::shared_ptr<Event> photographing_;
  uint64_t viewers_ = 0;
  bool migration_succeeded_ = false;
  bool stopping_ = false;
  bool checking_ = false;
};

}  // namespace

Result<std::shared_ptr<Monitor>> connect_to_qemu(int folder, std::function<void(Fate)> on_end) {
  DSEC_TRY(socket, connect_to(cat("/proc/self/fd/", folder, '/', kMonitorSocket)));
  return std::make_shared<QemuMonitor>(folder, std::move(socket), std::move(on_end));
}

}  // namespace dsec::vm
