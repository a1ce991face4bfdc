#include "backend/vm/templates.h"

#include <algorithm>

#include "base/crypto.h"
#include "os/file.h"
#include "os/tree.h"

namespace dsec::vm {
namespace {

constexpr size_t kMostTemplates = 512;
constexpr Duration kFailureKept = 60s;

bool is_idle(const TemplatePtr& entry) { return entry.use_count() == 1; }

// A disk that does not boot takes long to fail, and its callers may have left and be on their way
// back. Whatever else failed may work at once.
bool is_stale_failure(const Template& entry) {
  if (!entry.made.is_set() || entry.size_bytes) {
    return false;
  }
  return entry.size_bytes.error().code != Code::invalid_request ||
         Clock::now() > entry.made_at + kFailureKept;
}

}  // namespace

Task<Result<TemplatePtr>> Templates::acquire(std::string key, std::vector<std::string> layers,
                                             Make make, Deadline deadline) {
  if (entries_.contains(key) && is_stale_failure(*entries_[key])) {
    drop(key);
  }
  if (!entries_.contains(key)) {
    const auto fresh = std::make_shared<Template>();
    fresh->name = random_hex(8);
    fresh->layers = std::move(layers);
    DSEC_CO_TRY(folder, ensure_directory(folder_.get(), fresh->name, 0700));
    fresh->folder = std::move(folder);
    entries_[key] = fresh;
    spawn(fill(fresh, std::move(make)));
  }
  TemplatePtr entry = entries_[key];
  entry->used_at = Clock::now();
  if (!co_await entry->made.wait(deadline)) {
    co_return fail(Code::image_importing, "the first VM of this image is still booting; try ",
                   "again, or raise wait_s");
  }
  co_return entry->size_bytes.map([&](uint64_t) { return entry; });
}

Task<> Templates::fill(TemplatePtr entry, Make make) {
  entry->size_bytes = co_await make(entry->folder.get());
  entry->made_at = entry->used_at = Clock::now();
  entry->made.set();
  shrink();
}

void Templates::drop(const std::string& key) {
  workers_.submit([folder = folder_.get(), name = entries_.at(key)->name] {
    std::ignore = remove_tree(folder, name);
  });
  entries_.erase(key);
}

void Templates::shrink() {
  uint64_t total = 0;
  std::vector<std::pair<Deadline, std::string>> idle;
  for (const auto& [key, entry] : entries_) {
    total += entry->size_bytes.value_or(0);
    if (is_idle(entry)) {
      idle.emplace_back(entry->used_at, key);
    }
  }
  std::ranges::sort(idle);
  for (const auto& [used_at, key] : idle) {
    if (total > most_bytes_ || entries_.size() > kMostTemplates) {
      total -= entries_[key]->size_bytes.value_or(0);
      drop(key);
    }
  }
}

void Templates::keep_only_with(const std::set<std::string>& layers) {
  std::vector<std::string> useless;
  for (const auto& [key, entry] : entries_) {
    const auto is_kept = [&](const std::string& name) { return layers.contains(name); };
    if (is_idle(entry) && !std::ranges::all_of(entry->layers, is_kept)) {
      useless.push_back(key);
    }
  }
  std::ranges::for_each(useless, [this](const std::string& key) { drop(key); });
}

}  // namespace dsec::vm
