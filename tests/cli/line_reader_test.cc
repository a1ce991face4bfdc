#include "cli/line_reader.h"

#include <gtest/gtest.h>

#include <random>

namespace dsec::cli {
namespace {

ByteSource in_pieces(std::string_view text, size_t size) {
  return [text, size]() mutable -> Result<std::string_view> {
    const std::string_view piece = text.substr(0, size);
    text.remove_prefix(piece.size());
    return piece;
  };
}

TEST(LineReader, GivesTheSameLinesHoweverTheStreamIsCut) {
  std::mt19937 random(1);
  for (size_t size = 1; size <= 200; ++size) {
    std::vector<std::string> lines;
    std::string text;
    for (int count = 0; count < 20; ++count) {
      text += lines.emplace_back(std::string(random() % 40, 'x') + '\n');
    }
    text += lines.emplace_back("open");
    LineReader reader(in_pieces(text, size), 40);
    for (const std::string& line : lines) {
      ASSERT_EQ(reader.next().value(), line);
    }
    EXPECT_EQ(reader.next().value(), "");
  }
}

TEST(LineReader, RefusesALineThatIsTooLong) {
  LineReader reader(in_pieces("123\n1234\n", 3), 4);
  EXPECT_EQ(reader.next().value(), "123\n");
  EXPECT_EQ(reader.next().error().code, Code::too_large);
}

}  // namespace
}  // namespace dsec::cli
