#include "cli/store_check.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <csignal>
#include <cstdio>

#include "cli/config.h"
#include "cli/display.h"
#include "cli/interrupts.h"
#include "os/file.h"
#include "store/address.h"
#include "store/check/scratch_store.h"
#include "store/check/speed.h"

namespace dsec::cli {
namespace {

struct Finding {
  store::Behaviour behaviour;
  Result<> outcome;
};

struct Report {
  std::vector<Finding> findings;
  std::optional<store::ReadSpeed> speed;
  bool passed = true;
};

constexpr store::Behaviour kSustainedReads = {"sustained_reads", "many reads at once are all right",
                                              "sandboxes cannot read their images on demand"};

volatile std::sig_atomic_t caught_signal = 0;

// The first signal ends the check after the trial under way, so that it can clean up. The second
// has its usual effect, for a store that hangs.
void defer_first_signal() {
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      action.sa_handler = [](int caught) { caught_signal = caught; };
      action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
      sigaction(number, &action, nullptr);
    }
  }
  std::signal(SIGPIPE, SIG_IGN);
}

Result<StoreAddress> existing_address(StoreAddress given, const std::string& location) {
  given.location = location;
  DSEC_TRY(address, complete_address(given));
  if (!address.location.starts_with(store::kS3Scheme)) {
    if (const auto folder = open_directory(AT_FDCWD, address.location); !folder) {
      return fail(Code::invalid_request, folder.error().message, "; give a folder that exists");
    }
  }
  return std::move(address);
}

Result<store::ScratchStore> open_scratch(const StoreCheckOptions& options) {
  DSEC_TRY(text, options.config ? read_file(AT_FDCWD, *options.config, 64 * kKiB) : std::string());
  DSEC_TRY(config, parse_config(text, options.config.value_or("")));
  DSEC_TRY(first, existing_address(config.store, options.location));
  DSEC_TRY(second, existing_address(config.store, options.second.value_or(options.location)));
  return store::ScratchStore::open(first, second);
}

void print_finding(const Finding& finding) {
  const auto& [behaviour, outcome] = finding;
  std::printf("%-8s %-17s %s\n", outcome ? "ok" : "FAILED", std::string(behaviour.name).c_str(),
              std::string(behaviour.promise).c_str());
  if (!outcome) {
    std::printf("%9sFound: %s\n", "", printable(outcome.error().message).c_str());
    std::printf("%9sAs a result, %s.\n", "", std::string(behaviour.breaks).c_str());
  }
  std::fflush(stdout);
}

Report run_trials(const store::Views& views, bool prints_each) {
  Report report;
  const auto record = [&](const Finding& finding) {
    report.findings.push_back(finding);
    report.passed = report.passed && finding.outcome;
    if (prints_each) {
      print_finding(finding);
    }
  };
  for (const store::Behaviour& behaviour : store::required_behaviours()) {
    record({behaviour, behaviour.trial(views)});
    if (caught_signal != 0 || !report.findings.front().outcome) {
      return report;
    }
  }
  const auto speed = store::measure_reads(views);
  record({kSustainedReads, speed ? ok() : Failure(speed.error())});
  if (speed) {
    report.speed = *speed;
  }
  return report;
}

void print_summary(const Report& report, const StoreCheckOptions& options) {
  if (const auto& speed = report.speed) {
    std::printf("\n4 KiB reads, one at a time:   median %.2f ms, p99 %.2f ms\n",
                speed->small_median_ms, speed->small_p99_ms);
    std::printf("1 MiB reads, eight at a time: %.0f MB/s\n", speed->large_bytes_per_second / 1e6);
  }
  if (!report.passed) {
    std::puts("\ndsec cannot rely on this store.");
  } else if (options.second || options.location.starts_with(store::kS3Scheme)) {
    std::puts("\ndsec can use this store.");
  } else {
    std::puts(
        "\nOne node can use this store. To check it for several, give --second another mount of "
        "it.");
  }
}

void print_json(const Report& report, const StoreCheckOptions& options) {
  boost::json::array checks;
  for (const auto& [behaviour, outcome] : report.findings) {
    boost::json::object check{{"name", behaviour.name}, {"ok", outcome.has_value()}};
    if (!outcome) {
      check["found"] = to_utf8(outcome.error().message);
      check["breaks"] = behaviour.breaks;
    }
    checks.emplace_back(std::move(check));
  }
  boost::json::object document{{"store", to_utf8(options.location)},
                               {"ok", report.passed},
                               {"checks", checks},
                               {"speed", nullptr}};
  if (const auto& speed = report.speed) {
    document["speed"] = {{"small_read_median_ms", speed->small_median_ms},
                         {"small_read_p99_ms", speed->small_p99_ms},
                         {"large_read_bytes_per_s", speed->large_bytes_per_second}};
  }
  std::puts(boost::json::serialize(document).c_str());
}

}  // namespace

int store_check(const StoreCheckOptions& options) {
  auto scratch = open_scratch(options);
  if (!scratch) {
    notify(scratch.error().message);
    return 1;
  }
  defer_first_signal();
  const Report report = run_trials(scratch->views(), !options.json);
  const auto removed = scratch->remove();
  if (!removed && report.findings.front().outcome) {
    notify(cat("remove ", scratch->location(), " yourself: ", removed.error().message));
  }
  if (caught_signal != 0) {
    return exit_code_for_signal(caught_signal);
  }
  if (options.json) {
    print_json(report, options);
  } else {
    print_summary(report, options);
  }
  return report.passed ? 0 : 1;
}

}  // namespace dsec::cli
