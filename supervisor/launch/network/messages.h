// What node 0 and each node's Agent say to each other. All nodes must speak the same cluster_version.
// A member that fields() leaves out does not travel: it is for node 0's own Agent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

constexpr int cluster_version = 1;

/// Names one rank's slot among those that a node holds.
using SlotHandle = std::int64_t;

namespace order {

/// The node may join, and now waits for the others.
struct Admitted {
  static constexpr const char* kind = "admitted";
  void fields(auto&) {}
};

struct Refused {
  static constexpr const char* kind = "refused";
  std::string reason;
  bool for_now = false;  ///< The next node 0 at this address may take it.

  void fields(auto& field) {
    field("reason", reason);
    field("for_now", for_now);
  }
};

/// Every node has joined.
struct Begin {
  static constexpr const char* kind = "begin";
  std::string host;                  ///< Node 0's.
  std::vector<std::string> command;  ///< As node 0 was given it.

  void fields(auto& field) {
    field("host", host);
    field("command", command);
  }
};

struct Start {
  static constexpr const char* kind = "start";
  PoolPlan plan;
  std::filesystem::path run_dir;  ///< As node 0 sees it.

  void fields(auto& field) {
    field("plan", plan);
    field("run_dir", run_dir);
  }
};

struct Signal {
  static constexpr const char* kind = "signal";
  int signal = 0;

  void fields(auto& field) { field("signal", signal); }
};

struct DumpStacks {
  static constexpr const char* kind = "dump-stacks";
  void fields(auto&) {}
};

struct Sample {
  static constexpr const char* kind = "sample";
  void fields(auto&) {}
};

struct End {
  static constexpr const char* kind = "end";
  Duration grace{};
  std::optional<LaunchRequest> request;

  void fields(auto& field) { field("grace", grace); }
};

/// Answers a report::Hello.
struct Reply {
  static constexpr const char* kind = "reply";
  std::int64_t hello = 0;
  std::string text;  ///< A ToRank.

  void fields(auto& field) {
    field("hello", hello);
    field("text", text);
  }
};

struct Tell {
  static constexpr const char* kind = "tell";
  int rank = 0;
  std::string text;  ///< A ToRank.

  void fields(auto& field) {
    field("rank", rank);
    field("text", text);
  }
};

struct CountSlots {
  static constexpr const char* kind = "count-slots";
  SlotUsage usage;

  void fields(auto& field) { field("usage", usage); }
};

struct Release {
  static constexpr const char* kind = "release";
  SlotHandle slot = 0;

  void fields(auto& field) { field("slot", slot); }
};

struct Vet {
  static constexpr const char* kind = "vet";
  checkpoint::SnapshotInfo info;
  std::vector<SlotHandle> slots;
  bool known_finite = false;

  void fields(auto& field) {
    field("snapshot", info);
    field("slots", slots);
    field("known_finite", known_finite);
  }
};

/// The node's writer must be idle.
struct Submit {
  static constexpr const char* kind = "submit";
  std::int64_t job = 0;
  std::string text;  ///< A WriterJob.
  std::vector<SlotHandle> slots;

  void fields(auto& field) {
    field("job", job);
    field("text", text);
    field("slots", slots);
  }
};

struct KillWriter {
  static constexpr const char* kind = "kill-writer";
  void fields(auto&) {}
};

struct Leave {
  static constexpr const char* kind = "leave";
  int exit_code = 0;
  std::optional<int> signal;
  std::string message;

  void fields(auto& field) {
    field("exit_code", exit_code);
    field("signal", signal);
    field("text", message);
  }
};

}  // namespace order

using Order = std::variant<order::Admitted, order::Refused, order::Begin, order::Start, order::Signal,
                           order::DumpStacks, order::Sample, order::End, order::Reply, order::Tell, order::CountSlots,
                           order::Release, order::Vet, order::Submit, order::KillWriter, order::Leave>;

namespace report {

/// The first message of a connection. Its `version` must be understood by every release.
struct Join {
  static constexpr const char* kind = "join";
  int version = 0;
  std::string id;
  int nodes = 0;
  std::optional<int> node;
  std::optional<int> ranks;
  std::string host;

  void fields(auto& field) {
    field("version", version);
    field("id", id);
    field("nodes", nodes);
    field("node", node);
    field("ranks", ranks);
    field("host", host);
  }
};

struct Prepared {
  static constexpr const char* kind = "prepared";
  Launch launch;

  void fields(auto&) {}
};

struct Started {
  static constexpr const char* kind = "started";
  void fields(auto&) {}
};

struct Ended {
  static constexpr const char* kind = "ended";
  Remains remains;

  void fields(auto& field) { field("remains", remains); }
};

struct Vetted {
  static constexpr const char* kind = "vetted";
  bool good = false;

  void fields(auto& field) { field("good", good); }
};

struct Failed {
  static constexpr const char* kind = "failed";
  std::string problem;
  std::string hint;
  int exit_code = 0;

  void fields(auto& field) {
    field("problem", problem);
    field("hint", hint);
    field("exit_code", exit_code);
  }
};

struct Exited {
  static constexpr const char* kind = "exited";
  int rank = 0;
  policies::Ending ending;

  void fields(auto& field) {
    field("rank", rank);
    field("ending", ending);
  }
};

struct Hello {
  static constexpr const char* kind = "hello";
  std::int64_t number = 0;
  from_rank::Hello hello;

  void fields(auto& field) {
    field("number", number);
    field("hello", hello);
  }
};

struct Said {
  static constexpr const char* kind = "said";
  int rank = 0;
  std::string text;  ///< A FromRank.
  std::vector<SlotHandle> slots;

  void fields(auto& field) {
    field("rank", rank);
    field("text", text);
    field("slots", slots);
  }
};

struct Left {
  static constexpr const char* kind = "left";
  int rank = 0;

  void fields(auto& field) { field("rank", rank); }
};

struct Sampled {
  static constexpr const char* kind = "sampled";
  PoolSample sample;

  void fields(auto& field) { field("sample", sample); }
};

struct OverLimit {
  static constexpr const char* kind = "over-limit";
  void fields(auto&) {}
};

/// A node's Vitals.
struct Alive {
  static constexpr const char* kind = "alive";
  std::vector<int> ranks;
  std::vector<RankPulse> pulses;  ///< Of those ranks.
  std::vector<std::uint64_t> output;
  bool at_prompt = false;

  void fields(auto& field) {
    field("ranks", ranks);
    field("pulses", pulses);
    field("output", output);
    field("at_prompt", at_prompt);
  }
};

struct Wrote {
  static constexpr const char* kind = "wrote";
  std::int64_t job = 0;
  std::string text;  ///< A FromWriter.

  void fields(auto& field) {
    field("job", job);
    field("text", text);
  }
};

struct WriterDied {
  static constexpr const char* kind = "writer-died";
  std::int64_t job = 0;
  std::string how;

  void fields(auto& field) {
    field("job", job);
    field("how", how);
  }
};

struct Signalled {
  static constexpr const char* kind = "signalled";
  int signal = 0;

  void fields(auto& field) { field("signal", signal); }
};

struct Resumed {
  static constexpr const char* kind = "resumed";
  void fields(auto&) {}
};

}  // namespace report

using Report =
    std::variant<report::Join, report::Prepared, report::Started, report::Ended, report::Vetted, report::Failed,
                 report::Exited, report::Hello, report::Said, report::Left, report::Sampled, report::OverLimit,
                 report::Alive, report::Wrote, report::WriterDied, report::Signalled, report::Resumed>;

std::string encode(const Order& message);
std::string encode(const Report& message);

/// Both return nothing for a message that is malformed or unknown.
std::optional<Order> decode_order(std::string_view text);
std::optional<Report> decode_report(std::string_view text);

}  // namespace supervise::supervisor
