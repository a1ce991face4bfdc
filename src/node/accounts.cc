#include "node/accounts.h"

#include <algorithm>

#include "base/log.h"

namespace dsec {
namespace {

auth::Amounts amounts_of(const Record& record) {
  return {1, record.description.shape.cpu_millis, record.description.shape.memory_limit_mb};
}

std::string payee_of(const Record& record) {
  const auth::Amounts amounts = amounts_of(record);
  return cat(amounts.cpu_millis, ' ', amounts.memory_mb, ' ', record.job.size(), ' ', record.job,
             record.key.empty() ? record.id : record.key);
}

int64_t today() { return unix_millis() / (24h / 1ms); }

Result<> add_to_day(Database& database, const std::string& job, Use use) {
  const int64_t day = today();
  DSEC_CHECK(database.run("SELECT use FROM uses WHERE day = ? AND job = ?", {day, job},
                          [&](const Row& row) {
                            Use earlier;
                            wire::decode_fields(row.bytes(0), earlier);
                            use += earlier;
                            return false;
                          }));
  const std::string bytes = wire::encode_fields(use);
  return database.run("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", {job, day, Blob{bytes}});
}

}  // namespace

Use& Use::operator+=(const Use& more) {
  for (const auto part :
       {&Use::creates, &Use::sandbox_ms, &Use::cpu_limit_core_ms, &Use::memory_limit_mb_ms,
        &Use::commands, &Use::fncalls, &Use::cpu_us, &Use::live_sandboxes}) {
    this->*part += more.*part;
  }
  return *this;
}

Accounts::Account& Accounts::account_of(const std::string& job) {
  Account& account = accounts_[job];
  const auto passed =
      std::chrono::floor<std::chrono::milliseconds>(Clock::now() - account.counted_to);
  const auto ms = static_cast<uint64_t>(passed.count());
  account.counted_to += passed;
  account.unsaved += {.sandbox_ms = account.live.sandboxes * ms,
                      .cpu_limit_core_ms = account.live.cpu_millis * ms / 1000,
                      .memory_limit_mb_ms = account.live.memory_mb * ms};
  return account;
}

Task<Result<Accounts::Credit>> Accounts::prepay(std::vector<Record> records) {
  const std::string project = auth::project_of(records.front().job);
  auth::Amounts total;
  std::ranges::for_each(records, [&](const Record& record) { total += amounts_of(record); });
  DSEC_CO_CHECK(co_await quotas_.charge(project, total));
  std::ranges::for_each(records, [&](const Record& record) { prepaid_.insert(payee_of(record)); });
  const auto give_back = [this, records = std::move(records)](void*) {
    for (const Record& record : records) {
      if (prepaid_.extract(payee_of(record))) {
        refund(record);
      }
    }
  };
  co_return Credit(nullptr, give_back);
}

Task<Result<>> Accounts::charge(const Record& record) {
  if (!prepaid_.empty() && prepaid_.extract(payee_of(record))) {
    co_return ok();
  }
  const std::string project = auth::project_of(record.job);
  const auth::Amounts amounts = amounts_of(record);
  co_return co_await quotas_.charge(project, amounts);
}

void Accounts::refund(const Record& record) {
  quotas_.release(auth::project_of(record.job), amounts_of(record));
}

void Accounts::start(const Record& record) { account_of(record.job).live += amounts_of(record); }

void Accounts::end(const Record& record) {
  account_of(record.job).live -= amounts_of(record);
  refund(record);
}

void Accounts::adopt(const Record& record) {
  quotas_.occupy(auth::project_of(record.job), amounts_of(record));
  start(record);
}

Task<Result<>> Accounts::save() {
  std::vector<std::pair<std::string, Use>> due;
  due.reserve(accounts_.size());
  for (const auto& [job, account] : accounts_) {
    due.emplace_back(job, std::exchange(account_of(job).unsaved, {}));
  }
  std::erase_if(accounts_, [](const auto& entry) { return entry.second.live.sandboxes == 0; });
  if (due.empty()) {
    co_return ok();
  }
  const auto write = [&] {
    Database& database = store_.database();
    return database.transact([&]() -> Result<> {
      for (const auto& [job, use] : due) {
        DSEC_CHECK(add_to_day(database, job, use));
      }
      return database.run("DELETE FROM uses WHERE day <= ?", {today() - kDaysOfUse});
    });
  };
  const auto written = co_await store_.run(write);
  for (size_t index = 0; !written && index < due.size(); ++index) {
    add(due[index].first, due[index].second);
  }
  co_return written;
}

Task<Result<std::map<std::string, Use>>> Accounts::read(const std::string& project, int64_t days) {
  DSEC_CO_CHECK(co_await save());
  const auto counts = [&](std::string_view job) {
    return auth::is_within(auth::split_job(job).project, project);
  };
  std::map<std::string, Use> uses;
  const auto select = [&] {
    return store_.database().run(
        "SELECT job, use FROM uses WHERE day > ?", {today() - days}, [&](const Row& row) {
          if (Use use; counts(row.bytes(0)) && wire::decode_fields(row.bytes(1), use)) {
            uses[std::string(row.bytes(0))] += use;
          }
          return true;
        });
  };
  DSEC_CO_CHECK(co_await store_.run(select));
  for (const auto& [job, account] : accounts_) {
    if (counts(job)) {
      uses[job].live_sandboxes = account.live.sandboxes;
    }
  }
  co_return uses;
}

Task<> Accounts::keep_house() {
  for (bool has_warned = false; true;) {
    co_await sleep_for(5s);
    const auto saved = co_await save();
    if (!std::exchange(has_warned, !saved) && !saved) {
      log_warning("use is not being recorded: ", saved.error().message);
    }
  }
}

}  // namespace dsec
