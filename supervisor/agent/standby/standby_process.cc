#include "supervisor/agent/standby/standby_process.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "supervise/error.h"
#include "supervisor/agent/probes/process_memory.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/base/numbers.h"
#include "supervisor/protocol/observation.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration max_import_time = 2min;
constexpr int max_oom_score = 1000;

/// Every attempt has new values for these.
constexpr std::array per_attempt{
    "MASTER_PORT",     "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE",    socket_variable, token_variable,
    observer_variable, resumed_step_variable,        accumulation_changed_variable};

Fields::const_iterator first_argument(const Spawn& how, const PythonCommand& command) {
  return how.arguments.end() - static_cast<std::ptrdiff_t>(command.arguments);
}

void append_changes(const Environment& from, const Environment& to, Fields& message) {
  for (const auto& [name, value] : from) {
    if (!to.contains(name)) message.push_back(name);
  }
  for (const auto& [name, value] : to) {
    if (!from.contains(name) || from.at(name) != value) message.push_back(name + '=' + value);
  }
}

Environment without_per_attempt(Environment variables) {
  for (const char* name : per_attempt) variables.erase(name);
  return variables;
}

void kill_with_descendants(pid_t leader) {
  std::set<pid_t> family;
  for (const ProcessInfo& process : PoolScanner(0).scan()) {
    if (process.session == leader || family.contains(process.parent)) family.insert(process.pid);
  }
  for (const pid_t pid : family) ::kill(pid, SIGKILL);
  if (!family.empty()) ::kill(-leader, SIGKILL);
}

}  // namespace

StandbyProcess::StandbyProcess(Spawn like, Setup setup)
    : setup_(std::move(setup)),
      interpreter_(like.arguments.cbegin(), first_argument(like, setup_.command)),
      streams_(Relay::open_streams(setup_.console)),
      link_(std::make_unique<HookLink>(setup_.events, [this](const Fields& message) { on_message(message); })) {
  Fields begin{"begin"};
  for (const char* name : per_attempt) {
    if (like.environment.erase(name) > 0) begin.emplace_back(name);
  }
  environment_ = like.environment;

  link_->send(begin);
  const Relay::RankEnds ends = std::move(streams_.ends);
  like.streams[1] = ends.out.get();
  like.streams[2] = ends.stderr_fd();
  pid_ = spawn(link_->added_to(std::move(like), HookLink::Role::standby, setup_.command.own_package));
  link_->close_child_end();
  set_oom_score(pid_, max_oom_score);
}

StandbyProcess::StandbyProcess(const StandbyProcess* original)
    : setup_(original->setup_),
      interpreter_(original->interpreter_),
      environment_(original->environment_),
      streams_(Relay::open_streams(setup_.console)),
      link_(std::make_unique<HookLink>(setup_.events, [this](const Fields& message) { on_message(message); })),
      position_(original->position_),
      is_successor_(true) {}

StandbyProcess::~StandbyProcess() {
  // A successor that has no session yet ends when its socket closes.
  if (!released_ && pid_ != 0) kill_with_descendants(pid_);
}

void StandbyProcess::on_message(const Fields& message) {
  if (message.front() == "unfit") return HookLink::Handler(setup_.on_unfit)(message);  // This destroys *this.
  if (message.front() == "forked") on_forked(parse_integer<pid_t>(message.back()).value_or(0));
  busy_since_.reset();
  measured_ = {};
  send_next_import();
}

void StandbyProcess::refresh_successor() {
  if (busy_since_ || std::exchange(forked_at_, position_) == position_) return;
  std::unique_ptr<StandbyProcess> successor(new StandbyProcess(this));
  const Relay::RankEnds ends = std::move(successor->streams_.ends);
  const Files files{duplicate(successor->link_->child_end()), duplicate(ends.out.get()), duplicate(ends.stderr_fd())};
  if (!link_->send({"fork"})) return;
  // The standby now expects the files, and would misread any other message.
  if (!link_->send({"files"}, files)) throw Error("the next standby could not be given its input and output");
  successor_ = std::move(successor);
  busy_since_ = Clock::now();
  shows_ready_ = false;
}

void StandbyProcess::on_forked(pid_t pid) {
  if (pid <= 0 || !successor_) return successor_.reset();
  successor_->pid_ = pid;
  successor_->link_->close_child_end();
  setup_.on_successor(pid);
  successor_->link_->send({"adopted"});
}

std::unique_ptr<StandbyProcess> StandbyProcess::take_successor() {
  if (!successor_ || successor_->busy_since_) return nullptr;
  successor_->is_successor_ = false;
  successor_->send_next_import();
  return std::move(successor_);
}

std::uint64_t StandbyProcess::memory() {
  if (const Time now = Clock::now(); now - measured_ > (busy_since_ ? Duration(50ms) : Duration(5s))) {
    memory_ = read_status(pid_).held;
    measured_ = now;
  }
  return memory_;
}

void StandbyProcess::send_next_import() {
  if (busy_since_ || is_successor_) return;
  const Fields* next = setup_.imports.next(position_);
  if (next != nullptr && link_->send(*next)) {
    busy_since_ = Clock::now();
    shows_ready_ = false;
  } else if (!std::exchange(shows_ready_, true)) {
    link_->send({"ready"});
  }
}

std::optional<std::string> StandbyProcess::release(const Spawn& how, const PythonCommand& command, Relay& relay) {
  const auto arguments = first_argument(how, command);
  if (Fields(how.arguments.begin(), arguments) != interpreter_) return "the command has changed before its arguments";
  const auto process = inspect(pid_);
  if (!process || process->dead() || process->state == 'T') return "the standby was killed or stopped";
  if (busy_since_ && Clock::now() - *busy_since_ > max_import_time) return "the standby was stuck in an import";

  set_oom_score(pid_, rank_oom_score());
  if (how.open_files) limit_open_files(pid_, *how.open_files);
  Fields message{"release", std::to_string(command.arguments)};
  message.insert(message.end(), arguments, how.arguments.end());
  append_changes(environment_, how.environment, message);
  if (!link_->send(message)) return "the standby could not be given the arguments";
  released_ = true;
  // If the variables have changed, the successor's later imports would see the old values.
  if (without_per_attempt(how.environment) != environment_) successor_.reset();
  relay.add_rank(std::move(streams_));
  return std::nullopt;
}

}  // namespace supervise::supervisor
