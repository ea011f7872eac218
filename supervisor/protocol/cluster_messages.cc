#include "supervisor/protocol/cluster_messages.h"

#include "supervisor/protocol/json_messages.h"

namespace supervise::policies {

// NOLINTBEGIN(misc-use-internal-linkage): Boost.Describe finds these by their namespace.
BOOST_DESCRIBE_STRUCT(Target, (), (kind, name, file))
BOOST_DESCRIBE_STRUCT(Ending, (), (code, signal))
BOOST_DESCRIBE_STRUCT(Heartbeat, (), (phase, step, epoch))
BOOST_DESCRIBE_STRUCT(Finding, (), (cause, rank, evidence))
BOOST_DESCRIBE_STRUCT(DescendantDeath, (), (rank, own_rank, ending, ended, memory))
BOOST_DESCRIBE_STRUCT(MemorySample, (), (time, bytes))
BOOST_DESCRIBE_STRUCT(MemoryEvidence, (), (history, limit, slots, cgroup_oom_kills, system_oom_kills))
// Of these two, only what an agent fills in.
BOOST_DESCRIBE_STRUCT(RankEvidence, (), (rank, output, error_file, peak_memory))
BOOST_DESCRIBE_STRUCT(Evidence, (), (ranks, descendants, memory, finding))
// NOLINTEND(misc-use-internal-linkage)

}  // namespace supervise::policies

namespace supervise::supervisor {

template std::string encode(const ToHead&);
template std::string encode(const ToFollower&);
template std::optional<ToHead> decode(std::string_view);
template std::optional<ToFollower> decode(std::string_view);

}  // namespace supervise::supervisor
