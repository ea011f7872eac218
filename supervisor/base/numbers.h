#pragma once

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {

using policies::parse_integer;

}  // namespace supervise::supervisor
