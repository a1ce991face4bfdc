// Lists of sandboxes, and a sandbox's metrics.
#include <algorithm>

#include "api/e2b/views.h"
#include "api/inner_call.h"
#include "api/v1/json_values.h"

namespace dsec::api::e2b {
namespace {

struct Listing {
  std::string metadata;
  std::vector<std::string> states;
  std::string order = "desc";
  std::string started_after;
  std::string template_name;
  std::string next_token;
  int64_t limit = 100;

  Form form() {
    return {
        {"metadata", &metadata, "", {0, 16 * kKiB}},
        {"state", &states},
        {.name = "order", .target = &order, .one_of = "asc desc"},
        {"startedAfter", &started_after},
        {"template", &template_name, "", {0, 512}},
        {"nextToken", &next_token},
        {"limit", &limit, "", {1, 1000}},
    };
  }

  bool wants(const json::object& view) const {
    const std::string state = text_at(view, "state");
    const auto names_it = [&](const std::string& list) {
      return std::ranges::count(split(list, ','), state) > 0;
    };
    return (states.empty() || std::ranges::any_of(states, names_it)) &&
           (template_name.empty() || template_name == text_at(view, "templateID")) &&
           unix_millis_of(text_at(view, "startedAt")) >= unix_millis_of(started_after);
  }
};

// The filter is a query of its own, whose names and values the SDKs encode once more.
Result<http::Fields> label_filter(const std::string& metadata) {
  DSEC_TRY(outer, http::parse_target("/?" + metadata));
  http::Fields labels;
  for (const auto& [name, value] : outer.query) {
    const auto inner = http::parse_target(cat("/?", name, '=', value));
    const bool is_encoded = inner && inner->query.size() == 1;
    labels.emplace_back("label", is_encoded
                                     ? cat(inner->query[0].first, '=', inner->query[0].second)
                                     : cat(name, '=', value));
  }
  return labels;
}

// By start and id. /v1 lists each node's in turn, so all of them are read, and the best kept.
using Page = std::map<std::string, json::object>;

Task<Result<Page>> find_page(const Call& call, const Listing& listing, size_t size) {
  DSEC_CO_TRY(labels, label_filter(listing.metadata));
  const bool descends = listing.order == "desc";
  const json::object none;
  Page page;
  std::string cursor;
  do {
    http::Target target{{"sandboxes"}, labels};
    target.query.emplace_back("limit", "250");
    if (!cursor.empty()) {
      target.query.emplace_back("cursor", cursor);
    }
    DSEC_CO_TRY(part, co_await call_v1(call, "GET", target, none));
    for (const json::value& sandbox : array_at(part, "sandboxes")) {
      json::object view = listed_view(sandbox.as_object());
      const std::string place = cat(text_at(view, "startedAt"), text_at(view, "sandboxID"));
      const std::string& last = listing.next_token;
      if ((last.empty() || (descends ? place < last : place > last)) && listing.wants(view)) {
        page[place] = std::move(view);
      }
      if (page.size() > size) {
        page.erase(descends ? page.begin() : std::prev(page.end()));
      }
    }
    cursor = text_at(part, "next_cursor");
    co_await let_others_run();
  } while (!cursor.empty() && !call.exchange.client_gone());
  co_return page;
}

Task<Result<>> list_sandboxes(Call& call) {
  Listing listing;
  if (call.exchange.segments().size() == 1) {  // The first version has no pages.
    listing.limit = 20'000;
    listing.states = {"running"};
  }
  DSEC_CO_CHECK(call.read_query(listing.form()));
  if (!listing.started_after.empty() && !unix_millis_of(listing.started_after)) {
    co_return fail(Code::invalid_request, R"("startedAfter" must be as 2030-01-31T12:00:00Z)");
  }
  const auto limit = static_cast<size_t>(listing.limit);
  DSEC_CO_TRY(page, co_await find_page(call, listing, limit + 1));
  http::Fields headers;
  json::value views = json::array();
  while (!page.empty() && views.get_array().size() < limit) {
    auto next = page.extract(listing.order == "desc" ? std::prev(page.end()) : page.begin());
    views.get_array().emplace_back(std::move(next.mapped()));
    headers.assign(page.empty() ? 0 : 1, {"X-Next-Token", next.key()});
  }
  co_return co_await answer_with(call, 200, views, headers);
}

// No history is kept, so there is one sample, of now.
Task<Result<>> sandbox_metrics(Call& call) {
  constexpr Range kSeconds{0, 1e12};
  int64_t start = 0;
  auto end = static_cast<int64_t>(kSeconds.most);
  DSEC_CO_CHECK(call.read_query({{"start", &start, "", kSeconds}, {"end", &end, "", kSeconds}}));
  const int64_t now_ms = unix_millis();
  DSEC_CO_TRY(sandbox, co_await live_sandbox(call));
  const http::Target target{{"sandboxes", call.parameters[0], "usage"}};
  const json::object none;
  const Deadline began = Clock::now();
  DSEC_CO_TRY(before, co_await call_v1(call, "GET", target, none));
  co_await sleep_for(100ms);
  DSEC_CO_TRY(use, co_await call_v1(call, "GET", target, none));
  const json::object view = listed_view(sandbox);
  const int64_t cores = number_in(view, "cpuCount");
  const auto busy_ms = static_cast<double>(number_in(use, "cpu_ms") - number_in(before, "cpu_ms"));
  const auto open_ms = static_cast<double>((Clock::now() - began) / 1ms * cores);
  json::value samples = json::array();
  if (start <= now_ms / 1000 && now_ms / 1000 <= end) {
    samples.get_array().push_back(
        json::object{{"timestamp", v1::timestamp(now_ms)},
                     {"timestampUnix", now_ms / 1000},
                     {"cpuCount", cores},
                     {"cpuUsedPct", std::min(100.0, 100 * busy_ms / open_ms)},
                     {"memUsed", number_in(use, "private_bytes")},
                     {"memCache", number_in(use, "cache_bytes")},
                     {"memTotal", number_in(sandbox, "memory_limit_mb") * kMiB},
                     {"diskUsed", number_in(use, "disk_bytes")},
                     {"diskTotal", number_in(sandbox, "disk_limit_mb") * kMiB}});
  }
  co_return co_await answer_with(call, 200, samples);
}

Task<Result<>> refuse_bulk_metrics(Call&) {
  co_return not_offered("the metrics of several sandboxes in one call");
}

constexpr Route kListingRoutes[] = {
    {"GET", "/sandboxes", list_sandboxes},
    {"GET", "/v2/sandboxes", list_sandboxes},
    {"GET", "/sandboxes/metrics", refuse_bulk_metrics},
    {"GET", "/sandboxes/{id}/metrics", sandbox_metrics},
};

}  // namespace

std::span<const Route> listing_routes() { return kListingRoutes; }

}  // namespace dsec::api::e2b
