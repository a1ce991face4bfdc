// What this node holds of each project's quotas. It asks whoever keeps the book before it takes
// more.
#pragma once

#include "auth/directory.h"
#include "auth/quota_book.h"

namespace dsec::auth {

class Quotas {
 public:
  using Keeper = std::function<Task<Result<Ruling>>(const Statement&)>;

  // It keeps the books itself, unless it is given another keeper.
  Quotas(Directory& directory, std::string node);
  void ask_instead(Keeper keeper) { keeper_ = std::move(keeper); }

  // For creates that stand or fall together. Success must be followed by release().
  Task<Result<>> charge(const std::string& project, const Amounts& amounts);
  // For a sandbox that an earlier server charged.
  void occupy(const std::string& project, const Amounts& amounts);
  void release(const std::string& project, const Amounts& amounts);

  // Waits a moment for the keeper to hear of releases, so that a create on another node fits.
  Task<> until_known(const std::string& project);

  // For a keeper that opens a new book. Earlier books' rulings count no more.
  Statement promise(const std::string& top, uint64_t ballot);

  // Tells the keepers what they have missed.
  Task<> keep_house();

 private:
  struct Request {
    Holding wish;
    Result<> result;
    Event answered;
  };

  struct Tree {
    std::map<std::string, Amounts> held;
    std::vector<Request*> waiting;
    uint64_t least_ballot = 0;
    bool has_news = true;
    std::shared_ptr<Event> talking;
  };

  bool has_quota_below(const std::string& top);
  Statement state(const std::string& top);
  void start_talking(const std::string& top);
  Task<> talk(std::string top);
  Task<Result<Ruling>> rule_here(const Statement& statement);

  Directory& directory_;
  std::string node_;
  Keeper keeper_;
  uint64_t sequence_ = 0;
  std::map<std::string, Tree> trees_;
  std::map<std::string, QuotaBook> own_books_;
};

}  // namespace dsec::auth
