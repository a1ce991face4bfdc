// The builds that this node has in memory, with their logs and their uploaded files.
#pragma once

#include "api/e2b/templates/catalog.h"

namespace dsec::api::e2b::templates {

class BuildLog {
 public:
  struct Line {
    int64_t at_ms = 0;
    std::string_view level;
    std::string step;
    std::string text;
  };

  // "base", a step's number from 1, or "finalize".
  void enter(std::string step);
  const std::string& step() const { return step_; }

  void note(std::string_view level, std::string_view text);
  // A command's, in pieces. Past a limit it is dropped.
  void add_output(std::string_view bytes);
  const std::vector<Line>& lines() const { return lines_; }

 private:
  void end_output_line();

  std::vector<Line> lines_;
  std::string step_ = "base";
  std::string partial_;
  size_t output_bytes_ = 0;
};

// An archive, in a file that has no name.
class Upload {
 public:
  static Task<Result<std::shared_ptr<Upload>>> receive(Call& call);
  Upload(Images& images, std::shared_ptr<Fd> file);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload();

  // As a plain tar. The upload must outlive it.
  PieceSource read() const;

 private:
  Task<Result<std::string_view>> read_at(uint64_t& offset, std::string& buffer) const;

  Images& images_;
  std::shared_ptr<Fd> file_;
  uint64_t size_ = 0;
  std::string first_bytes_;
};

// The SDKs upload for a template and not for a build, so its waiting builds share one of these.
struct Inbox {
  std::string id;
  std::string secret;
  std::map<std::string, std::shared_ptr<Upload>> by_hash;
  unsigned receiving = 0;
  Deadline used_at = Clock::now();
};

struct Build {
  enum class State { waiting, building, ready, error };

  std::string project;
  std::string name;
  std::vector<std::string> image_names;
  Settings settings;

  State state = State::waiting;
  std::shared_ptr<Inbox> inbox;  // While it waits.
  std::string sandbox_id;
  bool is_cancelled = false;
  BuildLog log;
  std::string failure;
  Event ended;

  const std::string& id() const { return settings.build_id; }
  void end(const Result<>& outcome);
};

using BuildPtr = std::shared_ptr<Build>;

// The oldest first.
const std::vector<BuildPtr>& all_builds();
// Gives it an inbox, ends it if it is never started, and forgets it in time.
Result<> admit(const BuildPtr& build);

}  // namespace dsec::api::e2b::templates
