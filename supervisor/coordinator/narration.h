// What the coordinator tells the user.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/errors.h"
#include "supervisor/coordinator/knob_set.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

/// Who failed, when and why, with the evidence below.
std::string describe(const Diagnosis& diagnosis);
/// The first line of that.
std::string headline(const Diagnosis& diagnosis);
/// Where a trainer with a Worker will resume, how faithfully, and what it lost.
std::string describe_resume(const History& history, const PastFailure& failure, std::optional<std::int64_t> step,
                            bool from_memory);

/// What a planned restart costs a trainer that saves for itself, as a line to append. Empty for one with a Worker.
std::string describe_own_loss(const History& history, std::optional<std::int64_t> reached,
                              std::optional<std::int64_t> saved);

/// The restart line, with the reason and each changed knob below.
std::string describe_restart(const std::string& resume, const PastFailure& failure);

/// Why there is no restart, and what the user can do.
std::string describe_ending(const PastFailure& failure, const std::string& logs);

/// Such as "--batch-size=8, ranks=2". Those that are among `knobs` get the names that the trainer has for them.
std::string describe(const Adapted& adapted, const std::vector<Knob>& knobs);
/// The same for the run's adapted knobs.
std::string describe_knobs(const History& history);

std::string describe_reconfiguration(const std::string& action, const std::string& reason,
                                     const std::vector<Knob>& knobs, const std::vector<Change>& changes);
/// What the user should know of the run's present number of nodes. Empty if it began with as many.
std::optional<std::string> describe_move(const History& history, const Move& move);
/// What a finished run survived. Empty if nothing happened to it.
std::string describe_finish(const History& history);

std::string describe_stop_signal(const History& history, int signal);
/// For a node of an elastic run that alone was told to stop.
std::string describe_departure(const std::string& node, int signal, bool is_member);

// These say how to go on, but not under Slurm, where that depends on whether the job is requeued.
std::string describe_stop(const History& history, bool in_slurm);
Error short_of_node(const std::string& message, bool in_slurm);

}  // namespace supervise::supervisor
