#include "supervisor/agent/hook/observer_server.h"

#include <algorithm>
#include <system_error>

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_processes = 4096;
constexpr std::size_t max_saves = 1000;
// So that a process that floods us cannot keep the loop from its other work.
constexpr int max_packets_at_once = 1024;

std::string_view last_line_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

ObserverServer::ObserverServer(EventLoop& events, std::string token, Handlers handlers)
    : events_(events), token_(std::move(token)), handlers_(std::move(handlers)) {}

void ObserverServer::start() {
  accepting_ = events_.when_readable(listener_.fd(), [this] { accept(); });
}

void ObserverServer::accept() {
  while (auto channel = listener_.accept()) {
    if (processes_.size() >= max_processes) continue;
    Process& process = processes_.try_emplace(++last_number_, std::move(*channel)).first->second;
    process.readable = events_.when_readable(process.channel.fd(), [this, number = last_number_] { read(number); });
  }
}

void ObserverServer::read(std::int64_t number) {
  Process& process = processes_.at(number);
  if (process.channel.closed()) return;
  bool stranger = false;
  for (int count = 0; count < max_packets_at_once && !stranger; ++count) {
    const auto packet = process.channel.receive();
    if (!packet) break;
    const auto message = decode<FromObserver>(packet->text);
    if (!process.page) {
      stranger = !message || !greet(number, *message, packet->files);
    } else if (message) {
      on_message(number, *message);
    } else {
      release(number);
    }
  }
  if (!stranger && !process.channel.closed()) return;
  process.readable.reset();
  const bool has_failed = process.traceback != "";
  if (process.page) {
    using Kind = report::Observed::Kind;
    const Kind failure = process.traceback ? Kind::raised : Kind::vanished;
    handlers_.on_event({number, process.hello.rank, has_failed && process.hello.accountable ? failure : Kind::left});
  }
  // The last heartbeat of one that has failed is evidence.
  if (!process.page || !has_failed) processes_.erase(number);
}

bool ObserverServer::greet(std::int64_t number, const FromObserver& message, const Files& files) {
  Process& process = processes_.at(number);
  const auto* hello = std::get_if<from_observer::Hello>(&message);
  if (hello == nullptr || hello->token != token_ || files.size() != 1) return false;
  try {
    process.page.emplace(files.front());
  } catch (const std::system_error&) {
    return false;
  }
  process.hello = *hello;
  handlers_.on_event({number, hello->rank, report::Observed::Kind::joined});
  return true;
}

void ObserverServer::on_message(std::int64_t number, const FromObserver& message) {
  Process& process = processes_.at(number);
  std::visit(
      Overloaded{[&](const from_observer::Described& described) { handlers_.on_described(number, described); },
                 [&](const from_observer::Updated& updated) {
                   handlers_.on_event({number, process.hello.rank, report::Observed::Kind::updated, updated.update});
                 },
                 [&](const from_observer::Saved& saved) {
                   if (saves_.size() == max_saves) saves_.erase(saves_.begin());
                   saves_.push_back(saved);
                 },
                 [&](const from_observer::LoadedAgain&) {
                   handlers_.on_event({number, process.hello.rank, report::Observed::Kind::loaded_again});
                 },
                 [&](const from_observer::Leaving& leaving) { process.traceback = leaving.traceback; },
                 [](const from_observer::Hello&) {}},
      message);
}

void ObserverServer::release(std::int64_t process) const {
  if (const auto found = processes_.find(process); found != processes_.end()) found->second.channel.send("go on");
}

void ObserverServer::drain() {
  // Reading may erase the process.
  for (auto next = processes_.begin(); next != processes_.end();) read((next++)->first);
}

std::map<int, RankPulse> ObserverServer::pulses() const {
  std::map<int, RankPulse> all;
  for (const auto& [number, process] : processes_) {
    if (process.page) all[process.hello.rank] = process.page->read();
  }
  return all;
}

void ObserverServer::add_tracebacks(policies::Evidence& evidence) const {
  for (const auto& [number, process] : processes_) {
    if (process.traceback.value_or("").empty() || evidence.ranks.empty()) continue;
    // Without -n, the one process that we started holds all the ranks.
    const auto own = std::ranges::find(evidence.ranks, process.hello.rank, &policies::RankEvidence::rank);
    std::string& output = (own == evidence.ranks.end() ? evidence.ranks.front() : *own).output;
    if (output.find(last_line_of(*process.traceback)) == std::string::npos) output += '\n' + *process.traceback;
  }
}

}  // namespace supervise::supervisor
