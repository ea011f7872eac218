// What the Client and the mirror's process tell each other, over a socket that keeps messages apart.
#pragma once

#include <optional>
#include <string>

#include "supervisor/protocol/tone.h"

namespace supervise::supervisor::mirror {

/// One byte to the mirror's process. The end of the stream means that the run has ended.
enum class Request : char {
  open,
  open_fresh,
  journalled,  ///< The run is open, and its journal has grown.
};

/// From the mirror's process.
struct Notice {
  enum class Kind {
    say,
    opened,    ///< The run directory may be opened now.
    refused,   ///< The run must not start. `text` says why.
    progress,  ///< It is at work, and bytes are moving.
    mirrored,  ///< A round has succeeded. `text` is as from Index::describe_newest().
    failed,    ///< A round has failed, and will be tried again. `text` says why.
    idle,      ///< It has nothing to do.
    done,      ///< After the end of the run. If the mirror is not up to date, `text` says why.
  };

  Kind kind = Kind::say;
  std::string text = {};
  Tone tone = Tone::note;
  bool fresh = false;     ///< With `opened`, as in Takeover.
  bool restored = false;  ///< The same.

  void fields(auto& field) {
    field("kind", kind);
    field("text", text);
    field("tone", tone);
    field("fresh", fresh);
    field("restored", restored);
  }
};

/// Any thread may call this. It waits while the socket is full.
void send_notice(int socket, Notice notice);
/// Returns nothing once the other end has gone.
std::optional<Notice> receive_notice(int socket);

}  // namespace supervise::supervisor::mirror
