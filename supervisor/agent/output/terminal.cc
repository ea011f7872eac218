#include "supervisor/agent/output/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

bool can_redraw(int fd) { return ::isatty(fd) != 0 && environment("TERM") != "dumb"; }

Painter::Painter(int fd) : enabled_(can_redraw(fd) && !environment("NO_COLOR")) {}

std::string Painter::operator()(Colour colour, std::string_view text) const {
  constexpr std::array codes{"", "1", "1;31", "1;32", "1;33"};
  if (!enabled_ || colour == Colour::none) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", codes.at(static_cast<std::size_t>(colour)), text);
}

}  // namespace supervise::supervisor
