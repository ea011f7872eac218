// What a stream can show.
#pragma once

#include <string>
#include <string_view>

namespace supervise::supervisor {

/// Whether the stream is a terminal on which a line can be drawn again.
bool can_redraw(int fd);

enum class Colour { none, bold, red, green, yellow };

/// Colours text for one stream, if that is a terminal and NO_COLOR is not set.
class Painter {
 public:
  explicit Painter(int fd);

  [[nodiscard]] std::string operator()(Colour colour, std::string_view text) const;

 private:
  bool enabled_;
};

}  // namespace supervise::supervisor
