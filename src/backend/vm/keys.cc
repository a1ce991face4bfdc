#include "backend/vm/keys.h"

#include <algorithm>
#include <cctype>

namespace dsec::vm {
namespace {

// The keys of kPlain, in order, and what each gives with shift.
constexpr std::string_view kPlain = "`-=[]\\;',./ \n\t";
constexpr std::string_view kShifted = "~_+{}|:\"<>?";
constexpr std::string_view kNames[] = {
    "grave_accent", "minus", "equal", "bracket_left", "bracket_right", "backslash", "semicolon",
    "apostrophe",   "comma", "dot",   "slash",        "spc",           "ret",       "tab"};
constexpr std::string_view kShiftedDigits = ")!@#$%^&*(";

constexpr std::string_view kOwnNames =
    "ctrl alt shift tab esc backspace delete insert home end up down left right menu print pause "
    "f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12";
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"enter", "ret"},   {"return", "ret"},    {"space", "spc"},          {"escape", "esc"},
    {"pageup", "pgup"}, {"pagedown", "pgdn"}, {"capslock", "caps_lock"}, {"super", "meta_l"},
    {"meta", "meta_l"}, {"altgr", "alt_r"},   {"control", "ctrl"},       {"del", "delete"},
};

std::optional<Chord> chord_for(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  if (byte < 128 && std::isalnum(byte) != 0) {
    const std::string key(1, static_cast<char>(std::tolower(byte)));
    return std::isupper(byte) != 0 ? Chord{"shift", key} : Chord{key};
  }
  if (const size_t at = kPlain.find(letter); at != std::string_view::npos) {
    return Chord{std::string(kNames[at])};
  }
  if (const size_t at = kShifted.find(letter); at != std::string_view::npos) {
    return Chord{"shift", std::string(kNames[at])};
  }
  if (const size_t at = kShiftedDigits.find(letter); at != std::string_view::npos) {
    return Chord{"shift", cat(at)};
  }
  return std::nullopt;
}

std::optional<Chord> keys_named(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char byte) { return std::tolower(byte); });
  if (name.size() == 1) {
    return chord_for(name[0]);
  }
  for (const auto& [other, own] : kOtherNames) {
    if (name == other) {
      return Chord{std::string(own)};
    }
  }
  return std::ranges::count(split(kOwnNames, ' '), name) > 0 ? std::optional(Chord{name})
                                                             : std::nullopt;
}

}  // namespace

Result<std::vector<Chord>> chords_for_text(std::string_view text) {
  std::vector<Chord> chords;
  for (const char letter : text) {
    auto chord = chord_for(letter);
    if (!chord) {
      return fail(Code::invalid_request, "byte ", chords.size(),
                  " of the text is on no key of a US keyboard; send only ASCII");
    }
    chords.push_back(std::move(*chord));
  }
  return chords;
}

Result<Chord> parse_chord(std::string_view text) {
  constexpr size_t kMostKeys = 8;
  Chord chord;
  for (const std::string_view name : split(text, '+')) {
    const auto keys = keys_named(std::string(name));
    if (!keys || chord.size() >= kMostKeys) {
      return fail(Code::invalid_request, "key ", quote(text), " is unknown; join up to ", kMostKeys,
                  " with +, each a character or one of: enter space super altgr pageup pagedown ",
                  "capslock ", kOwnNames);
    }
    chord.insert(chord.end(), keys->begin(), keys->end());
  }
  return chord;
}

}  // namespace dsec::vm
