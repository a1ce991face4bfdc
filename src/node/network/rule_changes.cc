#include "node/network/rule_changes.h"

namespace dsec {

Task<Result<bool>> RuleChanges::change(SandboxPtr sandbox, const network::RuleTexts& rules,
                                       const Step& step) {
  StepRequest request{.step = step,
                      .kind = trajectory::Kind::network,
                      .request = wire::encode_fields(rules),
                      .wakes = false};
  const Steps::Action action = [&](Steps::Attempt) { return apply(sandbox, rules); };
  DSEC_CO_TRY(result, co_await steps_.perform(sandbox, request, action));
  co_return result.replayed;
}

Task<Result<Answer>> RuleChanges::apply(SandboxPtr sandbox, const network::RuleTexts& rules) {
  network::Wishes wished = sandbox->record.description.network;
  wished.rules = rules;
  DSEC_CO_CHECK(co_await networks_.check(wished));
  co_await until_settled(sandbox);
  if (!sandbox->live()) {
    co_return Failure(sandbox->gone());
  }
  const Change change(sandbox);
  network::RuleTexts& current = sandbox->record.description.network.rules;
  const network::RuleTexts before = std::exchange(current, rules);
  auto changed = co_await networks_.refresh(sandbox);
  if (changed && sandbox->live()) {
    const Record record = sandbox->record;
    const auto write = [&] { return store_.update(record); };
    changed = co_await store_.run_short(write);
  }
  if (!changed) {
    current = before;
    co_await networks_.refresh(sandbox);
    co_return Failure(changed.error());
  }
  co_return Answer();
}

}  // namespace dsec
