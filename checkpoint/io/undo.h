#pragma once

#include <system_error>

namespace supervise::checkpoint {

/// Runs `body`. If it throws, runs `undo` to delete what it wrote, which matters most on a full disk, and rethrows.
template <typename Body, typename Undo>
void or_undo(Body body, Undo undo) {
  try {
    body();
  } catch (...) {
    try {
      undo();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
    }
    throw;
  }
}

}  // namespace supervise::checkpoint
