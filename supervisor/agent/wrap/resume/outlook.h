#pragma once

#include <string>

#include "supervisor/agent/wrap/resume/resume.h"

namespace supervise::supervisor {

/// What a failure would cost this trainer if it links no Worker, and what would lower that.
std::string describe_outlook(const Trainer& trainer, const Resume& resume);

/// A resume option that the script declares, but that is no knob.
std::optional<std::string> unused_resume_option(const Trainer& trainer);

/// Whether the trainer's script, or one that it imports or starts, has a statement that matches the RE2 pattern.
bool imports(const Trainer& trainer, const std::string& statement);

}  // namespace supervise::supervisor
