#include "api/monitor/request_log.h"

#include <algorithm>
#include <cctype>

#include "api/monitor/request_metrics.h"
#include "api/monitor/trace.h"
#include "base/log_events.h"
#include "http/request_id.h"

namespace dsec::api::monitor {
namespace {

// Anyone who reaches the port can make requests fail, and must not fill the disk by that.
class Allowance {
 public:
  bool take() {
    if (const Deadline now = Clock::now(); now >= renewed_at_ + 1s) {
      renewed_at_ = now;
      left_ = kLinesPerSecond;
    }
    if (left_ == 0) {
      ++refused_;
      return false;
    }
    if (refused_ > 0) {
      log_warning(std::exchange(refused_, 0), " failed requests were not logged; the limit is ",
                  kLinesPerSecond, " a second");
    }
    --left_;
    return true;
  }

 private:
  static constexpr unsigned kLinesPerSecond = 100;

  Deadline renewed_at_ = Clock::now();
  unsigned left_ = kLinesPerSecond;
  uint64_t refused_ = 0;
};

struct RequestLog {
  http::Handlers handlers;
  Logged logged;
  // Apart, so that a caller's mistakes do not crowd out the platform's faults.
  Allowance for_callers;
  Allowance for_platform;
};

// Anything else in that place may be a key, pasted by mistake.
bool is_sandbox_id(std::string_view text) {
  return text.size() == 24 &&
         std::ranges::all_of(text, [](uint8_t letter) { return std::isxdigit(letter) != 0; });
}

std::string without_keys(std::string_view given) {
  constexpr std::string_view kPrefix = "e2b_";
  constexpr size_t kLeastDigits = 32;
  std::string text(given);
  for (size_t at = text.find(kPrefix); at != std::string::npos; at = text.find(kPrefix, at)) {
    at += kPrefix.size();
    const size_t end = std::min(text.find_first_not_of("0123456789abcdef", at), text.size());
    if (end - at >= kLeastDigits) {
      text.replace(at, end - at, "...");
    }
  }
  return text;
}

bool is_platform_fault(const Trace& trace) {
  return trace.error ? traits(trace.error->code).platform_fault : trace.status >= 500;
}

// A caller's error may quote what the caller sent, so its message stays out, as the target does.
void write_line(const Trace& trace, Duration duration) {
  constexpr size_t kLongestMethod = 16;
  const bool of_platform = trace.has_failed && is_platform_fault(trace);
  const std::string_view none;
  const std::string_view fault = of_platform ? "platform" : "caller";
  const std::string id = without_keys(trace.header(http::kRequestIdHeader));
  const std::string cause = of_platform && trace.error ? without_keys(trace.error->message) : "";
  const LogField fields[] = {
      {"request_id", id},
      {"method", trace.method().substr(0, kLongestMethod)},
      {"route", trace.route},
      {"status", static_cast<double>(trace.status)},
      {"code", trace.error ? traits(trace.error->code).name : none},
      {"fault", trace.has_failed ? fault : none},
      {"duration_ms", static_cast<double>(duration / 1us) / 1000},
      {"project", trace.project},
      {"sandbox", is_sandbox_id(trace.sandbox) ? std::string_view(trace.sandbox) : none},
      {"error", cause},
  };
  log_event(of_platform ? Severity::warning : Severity::info,
            trace.has_failed ? "request failed" : "request", fields);
}

bool is_wanted(RequestLog& log, const Trace& trace) {
  if (!trace.has_failed) {
    // Nodes ask each other for their load many times a second.
    return log.logged == Logged::all && (trace.segments().empty() || trace.segments()[0] != "peer");
  }
  if (log.logged != Logged::failed) {
    return log.logged == Logged::all;
  }
  return (is_platform_fault(trace) ? log.for_platform : log.for_callers).take();
}

Task<Result<>> handle_and_log(RequestLog& log, http::Exchange& exchange) {
  const Deadline began = Clock::now();
  Trace trace(exchange);
  auto handled = co_await log.handlers.handle(trace);
  std::optional<std::pair<http::Head, std::string>> refusal;
  if (!handled) {
    trace.error = handled.error();
    if (trace.status == 0) {
      refusal = log.handlers.render_error(handled.error());
      trace.status = refusal->first.status;
    }
  }
  if (trace.error && !trace.is_counted) {
    count_unrouted(trace.error->code);
  }
  trace.has_failed = trace.has_failed || trace.error.has_value();
  if (is_wanted(log, trace)) {
    write_line(trace, Clock::now() - began);
  }
  if (refusal) {
    handled = co_await exchange.respond(refusal->first, refusal->second);
  }
  co_return handled;
}

}  // namespace

http::Handlers with_request_log(http::Handlers handlers, Logged logged) {
  const auto log = std::make_shared<RequestLog>(RequestLog{handlers, logged});
  const auto handle = [log](http::Exchange& exchange) { return handle_and_log(*log, exchange); };
  return {handle, std::move(handlers.render_error)};
}

}  // namespace dsec::api::monitor
