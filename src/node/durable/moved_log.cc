// The part of the journal that takes in a log from another node.
#include "node/journal.h"

namespace dsec {

Result<> Journal::enrol_moved(Sandbox& sandbox, const std::function<Result<>(int64_t)>& add_rows) {
  using namespace trajectory;
  Record& record = sandbox.record;
  Database& database = store_.database();
  const auto enrol = [&]() -> Result<> {
    DSEC_CHECK(store_.free_key(record.job, record.key));
    DSEC_TRY(serial, store_.insert(record));
    record.serial = serial;
    DSEC_CHECK(keep_draft(sandbox));
    DSEC_TRY(log, read({serial, sandbox.history.tail.length}));
    for (uint64_t offset = RecordReader::kFirstRecord; offset < log.length();) {
      DSEC_TRY(head, log.head_at(offset));
      DSEC_TRY(intent, head.type == RecordType::intent ? log.intent(head) : Intent());
      DSEC_CHECK(index_step(serial, intent.step, offset));
      offset = head.end();
    }
    DSEC_CHECK(add_rows(serial));
    if (record.is_live()) {
      return note_creation(sandbox, 0);
    }
    DSEC_CHECK(store_.mark_stopped(serial, record.stop_reason, unix_millis()));
    return seal(sandbox);
  };
  const auto enrolled = database.transact(enrol);
  record.serial = enrolled ? record.serial : 0;
  return enrolled;
}

}  // namespace dsec
