#include "image/placed_entries.h"

namespace dsec::image {
namespace {

bool climbs_out(std::string_view path) {
  int depth = 0;
  for (const std::string_view name : split(path, '/')) {
    if (name == ".." && --depth < 0) {
      return true;
    }
    depth += name.empty() || name == "." || name == ".." ? 0 : 1;
  }
  return false;
}

}  // namespace

Result<std::string> parse_place(std::string_view at) {
  std::string place;
  for (const std::string_view name : split(at, '/')) {
    if (!at.starts_with('/') || name == ".." || name.find('\0') != std::string_view::npos) {
      return fail(Code::invalid_request, R"("at" must be an absolute path with no "..", not )",
                  quote(at));
    }
    place += name.empty() || name == "." ? "" : cat(name, '/');
  }
  for (const std::string_view own : {"proc/", "sys/", "dev/"}) {
    if (place.starts_with(own)) {
      return fail(Code::invalid_request, "a sandbox has its own /", own,
                  ", which would hide the layer; choose another place");
    }
  }
  return place;
}

Result<std::optional<Entry>> PlacedEntries::next() {
  auto entry = entries_.next();
  if (!entry || !*entry || place_.empty()) {
    return entry;
  }
  Entry& placed = **entry;
  if (climbs_out(placed.path) || climbs_out(placed.hard_link.value_or(""))) {
    return fail(Code::invalid_request, "entry ", quote(placed.path), " leads outside the layer");
  }
  placed.path.insert(0, place_);
  if (placed.hard_link) {
    placed.hard_link->insert(0, place_);
  }
  return entry;
}

}  // namespace dsec::image
