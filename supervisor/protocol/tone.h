#pragma once

namespace supervise::supervisor {

/// How serious a message to the user is.
enum class Tone { note, warning, error };

}  // namespace supervise::supervisor
