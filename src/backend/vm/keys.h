// What to press on a US keyboard.
#pragma once

#include "backend/machine.h"

namespace dsec::vm {

// ASCII text, with line breaks and tabs.
Result<std::vector<Chord>> chords_for_text(std::string_view text);

// Keys joined by +, such as "ctrl+alt+f2".
Result<Chord> parse_chord(std::string_view text);

}  // namespace dsec::vm
