// Cuts a multipart/form-data body into its files as it arrives, in bounded memory.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"

namespace dsec::api::e2b {

// From a Content-Type. Nothing if it is of another type.
std::optional<std::string> boundary_in(std::string_view content_type);

class MultipartReader {
 public:
  enum class Kind { needs_more, part, content, part_end, end };
  struct Piece {
    Kind kind = Kind::needs_more;
    std::string text;  // A part's file name, or some of its content.
  };

  explicit MultipartReader(std::string_view boundary) : delimiter_(cat("\r\n--", boundary)) {}

  void feed(std::string_view bytes) { buffer_ += bytes; }
  Result<Piece> next();

 private:
  enum class Place { preamble, head, content, end };

  Result<Piece> read_head();

  std::string delimiter_;
  std::string buffer_ = "\r\n";  // The first delimiter lacks its own.
  Place place_ = Place::preamble;
};

}  // namespace dsec::api::e2b
