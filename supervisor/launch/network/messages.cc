#include "supervisor/launch/network/messages.h"

#include "supervisor/base/json_fields.h"

namespace supervise::supervisor {
namespace json {

// NOLINTBEGIN(misc-use-internal-linkage): encode() and decode() find these by their namespace.

void fields(Launch& launch, auto& field) {
  field("command", launch.command);
  field("environment", launch.environment);
}

void fields(PoolPlan& plan, auto& field) {
  field("attempt", plan.attempt);
  field("restarts", plan.restarts);
  field("ranks", plan.ranks);
  field("seat", plan.seat);
  field("open_files", plan.open_files);
  field("fresh_port", plan.fresh_port);
  field("port", plan.port);
  field("master_addr", plan.master_addr);
  field("run_id", plan.run_id);
  field("launch", plan.launch);
}

void fields(SlotUsage& usage, auto& field) {
  field("total", usage.total);
  field("unmapped", usage.unmapped);
}

void fields(PoolSample& sample, auto& field) {
  field("memory", sample.memory);
  field("transient", sample.transient);
  field("limit", sample.limit);
  field("headroom", sample.headroom);
  field("cpu_ticks", sample.cpu_ticks);
  field("debugged", sample.debugged);
  field("frozen_rank", sample.frozen_rank);
  field("by_rank", sample.by_rank);
}

void fields(RankPulse& pulse, auto& field) {
  field("phase", pulse.heartbeat.phase);
  field("step", pulse.heartbeat.step);
  field("epoch", pulse.heartbeat.epoch);
  field("beats", pulse.beats);
  field("loss", pulse.loss);
  field("total_steps", pulse.total_steps);
}

void fields(policies::Ending& ending, auto& field) {
  field("code", ending.code);
  field("signal", ending.signal);
}

void fields(policies::RankEvidence& rank, auto& field) {
  field("rank", rank.rank);
  field("output", rank.output);
  field("error_file", rank.error_file);
  field("peak_memory", rank.peak_memory);
}

void fields(policies::DescendantDeath& death, auto& field) {
  field("rank", death.rank);
  field("own_rank", death.own_rank);
  field("ending", death.ending);
  field("ended", death.ended);
  field("memory", death.memory);
}

void fields(policies::MemorySample& sample, auto& field) {
  field("t", sample.time);
  field("b", sample.bytes);
}

void fields(policies::MemoryEvidence& memory, auto& field) {
  field("history", memory.history);
  field("limit", memory.limit);
  field("cgroup_oom_kills", memory.cgroup_oom_kills);
  field("system_oom_kills", memory.system_oom_kills);
}

void fields(policies::Finding& finding, auto& field) {
  field("cause", finding.cause);
  field("rank", finding.rank);
  field("evidence", finding.evidence);
}

void fields(Remains& remains, auto& field) {
  field("ranks", remains.evidence.ranks);
  field("descendants", remains.evidence.descendants);
  field("memory", remains.evidence.memory);
  field("finding", remains.evidence.finding);
  field("survivor", remains.survivor);
}

// NOLINTEND(misc-use-internal-linkage)

}  // namespace json

std::string encode(const Order& message) { return json::encode_message(message); }
std::string encode(const Report& message) { return json::encode_message(message); }

std::optional<Order> decode_order(std::string_view text) { return json::decode_message<Order>(text); }
std::optional<Report> decode_report(std::string_view text) { return json::decode_message<Report>(text); }

}  // namespace supervise::supervisor
