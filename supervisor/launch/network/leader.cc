#include "supervisor/launch/network/leader.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/launch/network/merge.h"
#include "supervisor/agent/processes/rank_environment.h"

namespace supervise::supervisor {
namespace {

// `timeout` signals a process and then its group, and the network may draw the two apart.
constexpr Duration time_for_echo = std::chrono::milliseconds(200);

std::size_t index(int node) { return static_cast<std::size_t>(node); }

}  // namespace

Leader::Leader(Node& node, Roster& roster, NodeMap nodes, const std::string& run_dir)
    : node_(node),
      roster_(roster),
      nodes_(std::move(nodes)),
      run_dir_(run_dir),
      own_agent_(node, run_dir, {}, [this](Report report) { on_report(0, std::move(report)); }),
      dispatch_(std::make_shared<const Dispatch>([this](int to, const Order& order) { dispatch(to, order); })),
      writer_(nodes_, *dispatch_,
              {[this](const FromWriter& message) { loop_->on_writer(message); },
               [this](const std::string& how) { loop_->on_writer_died(how); }}) {}

void Leader::report_to(RunLoop& loop) {
  loop_ = &loop;
  node_.report_to(own_agent_);
}

void Leader::dispatch(int node, const Order& order) { node == 0 ? own_agent_.obey(order) : roster_.send(node, order); }

void Leader::broadcast(const Order& order) {
  // Ours comes last, so that the others are at work meanwhile.
  for (int node = nodes_.nodes(); node-- > 0;) dispatch(node, order);
}

std::set<int> Leader::nodes_in_touch() const {
  std::set<int> nodes;
  for (int node = 0; node < nodes_.nodes(); ++node) {
    if (!lost_.contains(node)) nodes.insert(nodes.end(), node);
  }
  return nodes;
}

void Leader::on_report(int node, Report report) {
  std::visit(Overloaded{[&](report::Prepared& prepared) { loop_->on_prepared(prepared.launch); },
                        [&](report::Left& left) { loop_->on_worker_left(left.rank); },
                        [&](report::OverLimit&) { loop_->on_memory_limit(); },
                        [&](report::Wrote& wrote) { writer_.on_wrote(node, wrote); },
                        [&](report::WriterDied& died) { writer_.on_died(node, died); },
                        [&](report::Resumed&) { loop_->on_resumed(); }, [](report::Join&) {},
                        [&](auto& held) { on(node, std::move(held)); }},
             report);
}

void Leader::start_pool(const PoolPlan& plan) {
  const auto count = index(nodes_.nodes());
  round_ = {.plan = plan, .seats = nodes_.seats(plan.ranks)};
  round_.plan.port = fresh_port();
  round_.vitals.output.resize(index(plan.seat.world));
  round_.samples.resize(count);
  round_.remains.resize(count);
  round_.remains_due = round_.samples_due = nodes_in_touch();
  // The others follow once this one has started, since by then the attempt is in the journal.
  start_on(0);
}

void Leader::start_on(int node) {
  order::Start start{round_.plan, run_dir_};
  start.plan.seat = round_.seats.at(index(node));
  dispatch(node, start);
}

void Leader::on(int node, report::Started /*started*/) {
  if (node != 0 || !lost_.empty()) return;
  for (int other = 1; other < nodes_.nodes(); ++other) start_on(other);
  loop_->on_pool_started();
}

void Leader::on(int node, const report::Failed& failed) {
  const std::string where = node == 0 ? "" : nodes_.name(node) + ": ";
  loop_->on_error(Error(where + failed.problem, failed.hint), failed.exit_code);
}

void Leader::on(int node, const report::Exited& exited) {
  if (!exited.ending.ok() && !round_.ending) {
    round_.first_failed = round_.first_failed.value_or(node);
    if (exited.ending.signal == SIGKILL) round_.first_killed = round_.first_killed.value_or(node);
  }
  loop_->on_rank_exit(exited.rank, exited.ending);
}

void Leader::end_pool(Duration grace, const std::optional<LaunchRequest>& request) {
  round_.ending = true;
  broadcast(order::End{grace, request});
}

void Leader::recover_pool(std::int64_t attempt, int processes, const LaunchRequest& request) {
  round_ = {.remains = {{}}, .remains_due = {0}};
  node_.recover_pool(attempt, processes, request);
}

void Leader::on(int node, report::Ended ended) {
  if (round_.remains_due.erase(node) == 0) return;
  round_.remains.at(index(node)) = std::move(ended.remains);
  if (!round_.remains_due.empty()) return;
  tick();
  const int suspect = round_.first_killed.value_or(round_.first_failed.value_or(0));
  loop_->on_pool_ended(merge_remains(std::move(round_.remains), suspect));
}

void Leader::on(int node, const report::Hello& hello) {
  loop_->on_hello(hello.hello, [&](const ToRank& answer) {
    if (std::holds_alternative<to_rank::Welcome>(answer)) round_.node_of_worker[hello.hello.rank] = node;
    dispatch(node, order::Reply{hello.number, encode(answer)});
  });
}

void Leader::on(int node, const report::Said& said) {
  Files slots;
  for (const SlotHandle handle : said.slots) slots.push_back(stand_in_for({node, handle, dispatch_}));
  if (const auto message = decode<FromRank>(said.text)) loop_->on_message(said.rank, *message, slots);
}

void Leader::send(int rank, const ToRank& message, const Files& /*files*/) {
  const auto found = round_.node_of_worker.find(rank);
  if (found != round_.node_of_worker.end()) dispatch(found->second, order::Tell{rank, encode(message)});
}

void Leader::sample_now() {
  round_.samples_due = nodes_in_touch();
  broadcast(order::Sample{});
}

void Leader::on(int node, report::Sampled sampled) {
  if (index(node) >= round_.samples.size()) return;
  round_.samples[index(node)] = std::move(sampled.sample);
  if (round_.samples_due.erase(node) == 0 || !round_.samples_due.empty()) return;
  round_.samples_due = nodes_in_touch();
  loop_->on_sample(merge_samples(round_.samples, round_.seats));
}

void Leader::on(int node, const report::Alive& alive) {
  Vitals& vitals = round_.vitals;
  for (std::size_t i = 0; i < std::min(alive.ranks.size(), alive.pulses.size()); ++i) {
    vitals.pulses[alive.ranks[i]] = alive.pulses[i];
  }
  if (!round_.seats.empty() && std::ssize(alive.output) == round_.seats.at(index(node)).processes) {
    std::ranges::copy(alive.output, vitals.output.begin() + round_.seats[index(node)].first);
  }
  alive.at_prompt ? void(round_.at_prompt.insert(node)) : void(round_.at_prompt.erase(node));
  // Our own node sets the pace, or the loop's work would grow with the square of the nodes.
  if (node == 0) tick();
}

void Leader::tick() {
  round_.vitals.at_prompt = !round_.at_prompt.empty();
  loop_->on_tick(Vitals(round_.vitals));
  const SlotUsage usage = loop_->slot_usage();
  if (usage.total != slot_usage_.total || usage.unmapped != slot_usage_.unmapped) {
    broadcast(order::CountSlots{slot_usage_ = usage});
  }
}

void Leader::on(int node, report::Signalled signalled) {
  // One Ctrl-C to srun reaches every node, and is not a second one.
  const auto [first, added] = signalled_.emplace(node, Clock::now());
  if (added ? signalled_.size() == 1 : Clock::now() - first->second > time_for_echo)
    loop_->on_stop_signal(signalled.signal);
}

void Leader::vet(std::vector<Staged> candidates) {
  unvetted_.assign(candidates.begin(), candidates.end());
  node_.events().post([this] { vet_next(); });
}

void Leader::vet_next() {
  if (unvetted_.empty() || !lost_.empty()) {
    unvetted_.clear();
    return loop_->on_vetted(std::nullopt);
  }
  const Staged& staged = unvetted_.front();
  vetted_good_ = true;
  for (const auto& [node, slots] : handles_by_node(staged.slots)) {
    verdicts_due_.insert(node);
    dispatch(node, order::Vet{staged.info, slots, staged.known_finite});
  }
}

void Leader::on(int node, report::Vetted vetted) {
  if (verdicts_due_.erase(node) == 0) return;
  vetted_good_ &= vetted.good;
  if (!verdicts_due_.empty()) return;
  const checkpoint::SnapshotId id = unvetted_.front().info.id;
  unvetted_.pop_front();
  if (!vetted_good_) return vet_next();
  unvetted_.clear();
  loop_->on_vetted(id);
}

void Leader::kill_writer() {
  const std::vector<int> stalled = writer_.kill();
  if (!stalled.empty()) node_.say(Tone::warning, "no sign of life from the writer of " + nodes_.name(stalled.front()));
}

void Leader::on_lost(const NodeLoss& loss) {
  const int node = loss.node;
  // The loop tells only of the first, after the pool has ended, and not during a stop.
  node_.say(Tone::warning, fmt::format("{} was lost: it {}", nodes_.name(node), loss.how));
  lost_.insert(node);
  round_.samples_due.erase(node);
  const bool had_pool = round_.remains_due.contains(node);
  if (had_pool && lost_.size() == 1) round_.first_killed = node;
  writer_.on_node_lost(node);
  loop_->on_node_lost(loss);
  if (had_pool) on(node, report::Ended{presumed_remains(round_.seats[index(node)], round_.samples[index(node)])});
  on(node, report::Vetted{.good = false});
}

}  // namespace supervise::supervisor
