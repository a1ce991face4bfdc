// The grammar of the commands for a VM's console, screen, keyboard and mouse.
#include "cli/grammar.h"

namespace dsec::cli {

std::vector<Command> device_grammar(Arguments& to) {
  DeviceOptions& device = to.device;
  const Parameter vm{"ID", &device.sandbox_id, "", "The sandbox"};
  constexpr Parameter::Range kPixels{0, 16384};
  return {
      {"console",
       "Print a VM's serial console, or write to it",
       {vm,
        {"-f,--follow", &device.follow, "", "Go on printing until the sandbox stops"},
        {"--input", &device.text, "TEXT", "Send this line; prints nothing without --follow"}},
       as_client(to, [&](Api& api) { return console_command(api, device); })},
      {"screenshot",
       "Save a full VM's screen as a PNG",
       {vm, {"FILE", &device.file, "", "A local path, or - for standard output"}},
       as_client(to, [&](Api& api) { return screenshot_command(api, device); })},
      {"type",
       "Type on a full VM's keyboard",
       {vm,
        {"TEXT", &device.text, "", "ASCII, typed on a US keyboard"},
        {"-k,--key", &device.keys, "KEY", "Press this after the text: enter, ctrl+alt+f2"}},
       as_client(to, [&](Api& api) { return type_command(api, device); }),
       [&] { return device.text || !device.keys.empty() ? nullptr : "give a TEXT, or --key"; }},
      {"mouse",
       "Move a full VM's mouse, and perhaps click",
       {vm,
        {"X", &device.x, "", "Pixels from the left", kPixels},
        {"Y", &device.y, "", "Pixels from the top", kPixels},
        {"-b,--button", &device.button, "NAME", "left, middle, right, wheel_up or wheel_down"},
        {"--action", &device.action, "NAME", "click (default), double_click, press or release"}},
       as_client(to, [&](Api& api) { return mouse_command(api, device); }),
       [&]() -> const char* {
         if (!device.x || !device.y) {
           return "give X and Y";
         }
         return device.action && !device.button ? "--action needs --button" : nullptr;
       }},
      {"vnc",
       "Offer a full VM's screen to VNC viewers, on a port that any local user can reach",
       {vm, {"--listen", &device.listen, "HOST:PORT", "On loopback; default 127.0.0.1, any port"}},
       with_server(to, [&](Api& api) { return vnc_command(api, device); })},
  };
}

}  // namespace dsec::cli
