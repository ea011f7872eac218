// What the two sources of checkpoints tell the Uploader.
#pragma once

#include <functional>

#include "supervisor/launch/mirror/index.h"

namespace supervise::supervisor::mirror {

enum class Urgency {
  fallback,  ///< Something to fall back to. It is uploaded when nothing else is waiting.
  pinned,    ///< The user has asked to keep it, so it gets a turn even if the mirror never catches up.
  required,  ///< A resume needs it, so no index is published without it.
};

template <typename Item>
struct Offer {
  Item item;
  Urgency urgency = Urgency::fallback;
};

using IsUploaded = std::function<bool(const File&)>;

}  // namespace supervise::supervisor::mirror
