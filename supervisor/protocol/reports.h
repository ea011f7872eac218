// All that the coordinator can learn. Each report comes from one node, and a node's reports arrive in the order in
// which it sent them. Ranks are numbered across all nodes.
#pragma once

#include <boost/describe/class.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/protocol/attempt_plan.h"
#include "supervisor/protocol/measurements.h"
#include "supervisor/protocol/membership.h"
#include "supervisor/protocol/worker_messages.h"
#include "supervisor/protocol/writer_messages.h"

namespace supervise::supervisor {

/// What is known once every process of an attempt is gone.
struct AttemptResult {
  policies::Evidence evidence;  ///< An agent gives output, memory and descendants. The coordinator adds the rest.
  Duration lasted{};
  WrappedResult wrapped;
  std::optional<std::string> survivor;  ///< A process that SIGKILL did not end, and its host.
  // The coordinator fills these in, for a trainer with Workers.
  std::map<int, RankPulse> pulses = {};
  std::optional<int> first_to_fail = {};
  bool has_taken_snapshot = false;  ///< Other than at the failure.
};
BOOST_DESCRIBE_STRUCT(AttemptResult, (), (evidence, lasted, wrapped, survivor))

namespace report {

// Answers to orders.

/// The oldest Record that had no answer is durable, or the disk has no room for it.
struct Journalled {};

struct Prepared {
  AttemptPlan plan;
  std::optional<int> free_port = {};
  std::optional<DiskSpace> disk = {};
};
BOOST_DESCRIBE_STRUCT(Prepared, (), (plan, free_port, disk))

struct Started {};

struct Ended {
  AttemptResult result;
};
BOOST_DESCRIBE_STRUCT(Ended, (), (result))

struct Validated {
  std::optional<std::string> fault;
  std::optional<RemoteSlots> served = {};  ///< Without a host, which the node itself cannot know.
};
BOOST_DESCRIBE_STRUCT(Validated, (), (fault, served))

struct Wrote {
  std::int64_t number = 0;
  FromWriter message;
};
BOOST_DESCRIBE_STRUCT(Wrote, (), (number, message))

struct WriterDied {
  std::int64_t number = 0;
  std::string how;
};
BOOST_DESCRIBE_STRUCT(WriterDied, (), (number, how))

/// The node has met an error that ends the run.
struct Failed {
  std::string problem;
  std::string hint;
  int exit_code = 0;
};
BOOST_DESCRIBE_STRUCT(Failed, (), (problem, hint, exit_code))

// From the pool, between Started and Ended.

struct Exited {
  int rank = 0;
  policies::Ending ending;
};
BOOST_DESCRIBE_STRUCT(Exited, (), (rank, ending))

/// A Worker wants to join.
struct Hello {
  std::int64_t connection = 0;
  from_rank::Hello hello;
};
BOOST_DESCRIBE_STRUCT(Hello, (), (connection, hello))

struct Said {
  int rank = 0;
  FromRank message;
  bool has_slot = false;  ///< A slot came with the message, and the agent holds it.
};
BOOST_DESCRIBE_STRUCT(Said, (), (rank, message, has_slot))

/// A Worker's connection has closed.
struct Left {
  int rank = 0;
};
BOOST_DESCRIBE_STRUCT(Left, (), (rank))

/// News of a process that the hook reports on.
struct Observed {
  enum class Kind {
    joined,
    updated,
    left,
    raised,        ///< It has exited with an exception that nothing caught.
    vanished,      ///< It has ended without a word, as on SIGKILL.
    loaded_again,  ///< As in from_observer::LoadedAgain.
  };

  std::int64_t process = 0;
  int rank = 0;
  Kind kind = Kind::joined;
  Update update = {};
};
BOOST_DESCRIBE_STRUCT(Observed, (), (process, rank, kind, update))

/// Rank 0 of a training has said how it was started, and its agent has worked out what follows from that.
struct Described {
  std::int64_t process = 0;
  Invocation invocation;
  bool edited = false;  ///< It has this attempt's arguments, so its settings are not the user's own.
  std::vector<Knob> knobs = {};
  bool allows_fewer_ranks = true;
  // These are as in an AttemptPlan.
  std::string outlook = {};
  std::vector<std::string> knob_warnings = {};
};
BOOST_DESCRIBE_STRUCT(Described, (), (process, invocation, edited, knobs, allows_fewer_ranks, outlook, knob_warnings))

struct Sampled {
  PoolSample sample;
};
BOOST_DESCRIBE_STRUCT(Sampled, (), (sample))

/// The node needs a relief that concerns all nodes. If that is to kill the pool, it has killed its own already.
struct MemoryShort {
  Relief relief = Relief::kill_pool;
  std::int64_t step = 0;  ///< That its Workers had reached.
};
BOOST_DESCRIBE_STRUCT(MemoryShort, (), (relief, step))

// At any time.

/// It comes several times a second. The head node's is the coordinator's clock tick.
struct Heartbeat {
  Vitals vitals;
  Duration disk_wait{};  ///< How long the agent has been waiting for its file system.
};
BOOST_DESCRIBE_STRUCT(Heartbeat, (), (vitals, disk_wait))

/// The node's supervisor was told to stop. SIGALRM stands for the scheduler's time limit.
struct Signalled {
  int signal = 0;
};
BOOST_DESCRIBE_STRUCT(Signalled, (), (signal))

/// The node was suspended for a while, so its silence meant nothing.
struct Resumed {};

/// The node has come to an elastic run that has begun. The network reports this in its name.
struct Joined {
  Member member;
};
BOOST_DESCRIBE_STRUCT(Joined, (), (member))

/// The node is out of reach for good. The network reports this in its name.
struct Lost {
  std::string how;    ///< Such as "closed its connection".
  bool died = false;  ///< Its supervisor is known to have ended.
};
BOOST_DESCRIBE_STRUCT(Lost, (), (how, died))

/// The user has run `supervise reset`.
struct ResetWanted {};

}  // namespace report

using Report =
    std::variant<report::Journalled, report::Prepared, report::Started, report::Ended, report::Validated, report::Wrote,
                 report::WriterDied, report::Failed, report::Exited, report::Hello, report::Said, report::Left,
                 report::Sampled, report::MemoryShort, report::Heartbeat, report::Signalled, report::Resumed,
                 report::Lost, report::ResetWanted, report::Observed, report::Described, report::Joined>;

}  // namespace supervise::supervisor
