// A plan as the edits that a verifier's agent applies, made piece by piece in bounded memory.
#pragma once

#include <unordered_map>

#include "agent/protocol/edits.h"
#include "node/verify/plan.h"

namespace dsec::verify {

class EditStream {
 public:
  // The trees and the plan must outlive it. More than `most_bytes` of the agent's is too_large.
  EditStream(Trees& trees, const Planned& root, uint64_t most_bytes);

  // It blocks. Empty only if nothing was left.
  Result<std::string> next_piece();
  bool has_ended() const { return folders_.empty(); }

 private:
  struct Folder {
    std::string path;
    const Planned* planned;
    decltype(Planned::children)::const_iterator next;
  };

  Result<> add_next_entry();
  Result<> begin_file(protocol::Edit edit, const Planned& file);
  Result<> add_next_bytes();
  void add_bytes(uint64_t offset, std::string_view bytes);
  Result<> charge(uint64_t bytes);

  Trees& trees_;
  uint64_t most_bytes_;
  uint64_t charged_ = 0;
  uint64_t read_ = 0;
  std::vector<Folder> folders_;
  std::string path_;
  std::unique_ptr<image::FileContent> content_;
  std::unordered_map<std::string, std::string> first_names_;  // By Origin::identity.
  std::string piece_;
};

}  // namespace dsec::verify
