#include "supervisor/launch/network/agent.h"

#include <csignal>

namespace supervise::supervisor {
namespace {

// Node 0 reads the output of every rank of every node. This is room for the stacks of one that did not fail.
constexpr std::size_t bystander_tail = std::size_t{16} << 10;

bool needs_pool(const Order& order) {
  return std::holds_alternative<order::Signal>(order) || std::holds_alternative<order::DumpStacks>(order) ||
         std::holds_alternative<order::Sample>(order) || std::holds_alternative<order::End>(order);
}

}  // namespace

Agent::Agent(PoolCommands& node, std::string run_dir, Duration vitals_period, std::function<void(Report)> report)
    : node_(node), run_dir_(std::move(run_dir)), vitals_period_(vitals_period), report_(std::move(report)) {}

void Agent::obey(const Order& order) {
  signalled_pool_ |= std::holds_alternative<order::Signal>(order);
  if (pool_ == PoolState::starting && needs_pool(order)) return deferred_.push_back(order);
  std::visit(Overloaded{[&](const order::Start& start) {
                          pool_ = PoolState::starting;
                          signalled_pool_ = false;
                          node_.start_pool(start.plan);
                        },
                        [&](const order::Signal& signal) { node_.signal_pool(signal.signal); },
                        [&](const order::DumpStacks&) { node_.dump_stacks(); },
                        [&](const order::Sample&) { node_.sample_now(); },
                        [&](const order::End& end) { node_.end_pool(end.grace, end.request); },
                        [&](const order::Reply& reply) { answer_hello(reply); },
                        [&](const order::Tell& tell) {
                          if (const auto message = decode<ToRank>(tell.text)) node_.send(tell.rank, *message, {});
                        },
                        [&](const order::CountSlots& count) { slot_usage_ = count.usage; },
                        [&](const order::Release& release) { slots_.erase(release.slot); },
                        [&](const order::Vet& vet) { node_.vet({{vet.info, slots(vet.slots), vet.known_finite}}); },
                        [&](const order::Submit& submit) {
                          job_ = submit.job;
                          if (const auto job = decode<WriterJob>(submit.text)) node_.submit(*job, slots(submit.slots));
                        },
                        [&](const order::KillWriter&) { node_.kill_writer(); }, [](const auto&) {}},
             order);
}

Files Agent::slots(const std::vector<SlotHandle>& handles) const {
  Files files;
  for (const SlotHandle handle : handles) {
    if (const auto found = slots_.find(handle); found != slots_.end()) files.push_back(found->second);
  }
  return files;
}

void Agent::on_prepared(const Launch& launch) { report_(report::Prepared{launch}); }

void Agent::on_pool_started() {
  pool_ = PoolState::started;
  report_(report::Started{});
  for (const Order& order : std::exchange(deferred_, {})) obey(order);
}

void Agent::on_pool_ended(Remains remains) {
  for (policies::RankEvidence& rank : remains.evidence.ranks) {
    const bool bystander = has_pool() && !failed_ranks_.contains(rank.rank) && remains.evidence.ranks.size() > 1;
    if (bystander && rank.output.size() > bystander_tail) rank.output.erase(0, rank.output.size() - bystander_tail);
  }
  pool_ = PoolState::none;
  failed_ranks_.clear();
  replies_.clear();
  report_vitals();
  report_(report::Ended{std::move(remains)});
}

void Agent::on_error(const Error& error, int exit_code) {
  if (pool_ == PoolState::starting) pool_ = PoolState::none;
  report_(report::Failed{error.what(), error.hint(), exit_code});
}

void Agent::on_rank_exit(int rank, policies::Ending ending) {
  // What explains a SIGKILL, if anything, is in the last few lines.
  if (!ending.ok() && ending.signal != SIGKILL) failed_ranks_.insert(rank);
  report_vitals();
  report_(report::Exited{rank, ending});
}

void Agent::on_hello(const from_rank::Hello& hello, const Reply& reply) {
  replies_[++hellos_] = reply;
  report_(report::Hello{hellos_, hello});
}

void Agent::answer_hello(const order::Reply& order) {
  const auto reply = replies_.extract(order.hello);
  auto answer = decode<ToRank>(order.text);
  if (!reply || !answer) return;
  // The shared file system may be mounted elsewhere on this node.
  if (auto* welcome = std::get_if<to_rank::Welcome>(&*answer)) welcome->run_dir = run_dir_;
  reply.mapped()(*answer);
}

void Agent::on_message(int rank, const FromRank& message, const Files& files) {
  report::Said said{rank, encode(message)};
  for (const auto& file : files) {
    said.slots.push_back(++last_slot_);
    slots_[last_slot_] = file;
  }
  report_(std::move(said));
}

void Agent::on_tick(const Vitals& vitals) {
  unreported_ = vitals;
  if (Clock::now() - last_vitals_ >= vitals_period_) report_vitals();
}

void Agent::report_vitals() {
  const auto vitals = std::exchange(unreported_, std::nullopt);
  if (!vitals) return;
  last_vitals_ = Clock::now();
  report::Alive alive{.output = vitals->output, .at_prompt = vitals->at_prompt};
  for (const auto& [rank, pulse] : vitals->pulses) {
    alive.ranks.push_back(rank);
    alive.pulses.push_back(pulse);
  }
  report_(std::move(alive));
}

}  // namespace supervise::supervisor
