#pragma once

#include <future>
#include <memory>
#include <optional>
#include <utility>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// The result of `work`, or nothing if it throws or takes over 10 s. A run may be ending because its file system hangs.
/// The work is then left behind, so it must own all that it uses.
template <typename Work>
auto bounded(Work work) -> std::optional<decltype(work())> try {
  const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
  auto result = task->get_future();
  start_thread([task] { (*task)(); }).detach();
  if (result.wait_for(std::chrono::seconds(10)) != std::future_status::ready) return std::nullopt;
  return result.get();
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace supervise::supervisor
