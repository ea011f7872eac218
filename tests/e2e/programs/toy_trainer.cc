// A trainer without LibTorch that starts in milliseconds, for tests of the supervisor. Its "weights" depend on every
// sample of every step, in order, and on nothing else, so any lost, repeated or misdealt step changes the final hash.
//
// Options are NAME=VALUE. Faults are `at=PLACE:STEP:RANK:ACTION[:ATTEMPTS]`, and strike in the first attempt only
// unless ATTEMPTS says in how many.
//   PLACE   setup, load, step, update, save, copy, eval, finish
//   ACTION  kill, segv, throw, ecc, hang, exit0, nan, nan-loss, hog, long (samples), or wait (for the file `go`)
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <span>
#include <sstream>
#include <thread>

#include "supervise/sampler.h"
#include "supervise/worker.h"
#include "supervisor/worker/partition.h"

namespace {

using namespace std::chrono_literals;
using supervise::Scope;

std::multimap<std::string, std::string> settings;

std::int64_t setting(const std::string& name, std::int64_t otherwise) {
  const auto found = settings.find(name);
  return found == settings.end() ? otherwise : std::stoll(found->second);
}

std::int64_t variable(const char* name) { return std::getenv(name) == nullptr ? 0 : std::stoll(std::getenv(name)); }

/// Counts this rank's starts in the working directory, whoever launched it.
std::int64_t attempt() {
  static const auto number = [] {
    std::ofstream tally(fmt::format("starts-{}", variable("RANK")), std::ios::app);
    return static_cast<std::int64_t>((tally << '.').tellp());
  }();
  return number;
}

void say(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

[[gnu::noinline]] void crash_in_kernel() {
  *static_cast<volatile char*>(::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
}

/// Returns the action that is due here, having carried it out if it needs no help.
std::string fault(const std::string& place, std::int64_t step) {
  for (auto [entry, end] = settings.equal_range("at"); entry != end; ++entry) {
    std::vector<std::string> parts;
    std::istringstream text(entry->second);
    for (std::string part; std::getline(text, part, ':');) parts.push_back(part);
    if (parts[0] != place || std::stoll(parts[1]) != step || std::stoll(parts[2]) != variable("RANK") ||
        attempt() > (parts.size() > 4 ? std::stoll(parts[4]) : 1)) {
      continue;
    }
    const std::string action = parts[3];
    say(fmt::format("fault {} at {} {}", action, place, step));
    if (place == "copy") return action;
    if (action == "kill") std::raise(SIGKILL);
    if (action == "segv") crash_in_kernel();
    if (action == "throw") throw std::runtime_error("the label is out of range");
    if (action == "ecc") throw std::runtime_error("CUDA error: uncorrectable ECC error encountered");
    if (action == "exit0") std::exit(0);
    while (action == "hang" || (action == "wait" && !std::filesystem::exists("go"))) std::this_thread::sleep_for(2ms);
    return action;
  }
  return {};
}

/// Stands in for a collective: ranks cannot drift apart, and one that is left alone waits for ever.
class Barrier {
 public:
  explicit Barrier(const supervise::Worker& worker)
      : rank_(worker.rank()), ranks_(setting("lockstep", 1) != 0 ? worker.ranks() : 1) {
    if (ranks_ == 1) return;
    const std::string name =
        fmt::format("barrier-{}", std::getenv(variable("GROUP_WORLD_SIZE") > 1 ? "MASTER_PORT" : "SUPERVISE_TOKEN"));
    std::FILE* file = std::fopen(name.c_str(), "a+");
    if (file == nullptr || ::ftruncate(fileno(file), size) != 0) throw std::runtime_error("no barrier");
    arrived_ = static_cast<std::atomic<std::int64_t>*>(
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0));
    std::fclose(file);
  }

  void wait() {
    if (ranks_ == 1) return;
    const std::int64_t round = ++arrived_[rank_];
    while (std::any_of(arrived_, arrived_ + ranks_, [&](const auto& other) { return other < round; }))
      std::this_thread::sleep_for(200us);
  }

 private:
  static constexpr off_t size = 512;
  int rank_;
  int ranks_;
  std::atomic<std::int64_t>* arrived_ = nullptr;
};

struct Model {
  std::shared_ptr<std::vector<float>> owner =
      std::make_shared<std::vector<float>>(static_cast<std::size_t>(setting("weights", 4096)), 1.0F);
  std::vector<float>& weights = *owner;
  std::vector<float> frozen = std::vector<float>(static_cast<std::size_t>(setting("frozen", 16)));
  std::vector<float> mask{0, -std::numeric_limits<float>::infinity()};
  std::int64_t updates = 0;
  std::int64_t own = variable("RANK");

  Model() {
    std::uint32_t noise = 1;
    for (float& value : frozen) value = static_cast<float>(noise = noise * 1664525 + 1013904223);
    if (setting("unseeded", 0) != 0) frozen[0] = static_cast<float>(::getpid());
  }

  static std::vector<std::int64_t> shape(const std::vector<float>& values) { return {std::ssize(values)}; }

  void save(supervise::StateWriter& out) {
    fault("save", updates);
    out.tensor("weights", {weights.data(), supervise::DType::float32, shape(weights), {}, owner}, Scope::replicated);
    out.tensor("frozen", {frozen.data(), supervise::DType::float32, shape(frozen)}, Scope::replicated);
    out.tensor("mask", {mask.data(), supervise::DType::float32, shape(mask)}, Scope::replicated,
               supervise::Values::any);
    out.integer("updates", updates, Scope::replicated);
    out.integer("own", own,
                setting("disagree", 0) != 0      ? Scope::replicated
                : setting("fixed_ranks", 0) != 0 ? Scope::per_rank
                                                 : Scope::resizable);
    // Memory that cannot be read in its middle kills the rank while the snapshot is half copied.
    constexpr std::size_t size = 1 << 20;
    static auto* trap = static_cast<char*>(::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (!fault("copy", updates).empty()) ::mprotect(trap + size / 2 + 8192, 4096, PROT_NONE);
    if (setting("trap", 0) != 0) out.tensor("trap", {trap, supervise::DType::uint8, {size}}, Scope::resizable);
  }

  void load(supervise::StateReader& in) {
    fault("load", 0);
    in.tensor("weights", {weights.data(), supervise::DType::float32, shape(weights)});
    in.tensor("frozen", {frozen.data(), supervise::DType::float32, shape(frozen)});
    in.tensor("mask", {mask.data(), supervise::DType::float32, shape(mask)});
    if (setting("forget", 0) != 0) weights[7] = -1;
    updates = in.integer("updates");
    own = in.integer("own");
    if (in.has("trap")) in.skip("trap");
  }

  void update(const supervise::SamplerOptions& data) {
    for (std::int64_t i = 0; i < data.global_batch; ++i) {
      const std::int64_t sample = supervise::supervisor::sample_at(data, updates * data.global_batch + i);
      float& weight = weights[static_cast<std::size_t>(sample * 7919 + updates) % weights.size()];
      weight = weight * 0.75F + static_cast<float>(sample);
    }
    ++updates;
  }

  [[nodiscard]] std::size_t hash() const {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float)});
  }
};

/// Stands in for the forward and backward passes, and returns their loss. With long samples, the allocator refuses a
/// pass over more than `fits` of them.
double make_passes(supervise::Worker& worker, const supervise::Batch& batch, std::int64_t step, bool are_long) {
  int passes = 0;
  double weight = 0;
  const auto pass = [&](const supervise::MicroBatch& part) {
    const auto has = [&](const char* name) { return std::ranges::count(part.samples, setting(name, -1)) > 0; };
    if (has("long_sample") || (are_long && std::ssize(part.samples) > setting("fits", 0))) {
      static void* volatile kept = nullptr;
      // Under a sanitizer, the throwing form of new would abort instead.
      kept = ::operator new(std::size_t{1} << 60, std::nothrow);
      if (kept == nullptr) throw std::bad_alloc();
      ::operator delete(kept);
    }
    ++passes;
    if (setting("says_samples", 0) != 0)
      say(fmt::format("port {} step {} samples {}", variable("MASTER_PORT"), step, fmt::join(part.samples, " ")));
    weight += part.weight;
    return has("nan_sample") ? std::nan("") : 0;
  };
  double loss = 0;
  if (setting("accumulate", 0) != 0) {
    loss = worker.accumulate(batch, pass, [&] { weight = passes = 0; });
  } else {
    for (const supervise::MicroBatch& part : batch) loss += pass(part);
  }
  double planned = 0;
  for (const supervise::MicroBatch& part : batch) planned += part.weight;
  if (std::abs(weight - planned) > 1e-9) throw std::logic_error("the pieces do not add up to the batch");
  if (setting("says_passes", 0) != 0 || passes > std::ssize(batch))
    say(fmt::format("step {} in {} passes", step, passes));
  return loss;
}

int train() {
  attempt();
  fault("setup", 0);
  supervise::WorkerOptions options;
  if (settings.contains("run_dir")) options.run_dir = settings.find("run_dir")->second;
  if (settings.contains("every")) options.checkpoint_every = supervise::Steps{setting("every", 0)};
  supervise::Worker worker(options);
  const supervise::SamplerOptions data{
      .samples = 1000, .global_batch = 24, .micro_batch = setting("micro", 8), .seed = 5};
  supervise::Sampler sampler(worker, data);
  Model model;
  Barrier barrier(worker);
  if (setting("tracks", 1) != 0) {
    worker.track("model", model);
    worker.track("data", sampler);
  }
  const std::int64_t steps = setting("steps", 100);
  const std::int64_t eval_every = setting("eval_every", 0);
  std::vector<char> hog;
  std::vector<std::vector<char>> leaked;
  double loss = 1;
  worker.total_steps(steps);

  auto done = worker.restore();
  say(fmt::format("rank {} pid {} begins at {} with micro-batch {}", worker.rank(), ::getpid(), done,
                  setting("names_micro_batch", 1) != 0 ? sampler.micro_batch() : 0));
  for (; !worker.stopping(); ++done) {
    if (eval_every > 0 && done > 0 && done % eval_every == 0 && (worker.rank() == 0 || setting("lone_eval", 0) == 0)) {
      worker.evaluate([&] {
        fault("eval", done);
        worker.metric("error", std::abs(static_cast<double>(done - setting("best", 0))));
        if (worker.rank() == 0) say(fmt::format("evaluated {}", done));
      });
    }
    if (done >= steps) break;
    const std::string action = fault("step", done);
    if (action == "hog") hog.assign(static_cast<std::size_t>(setting("hog_mib", 0)) << 20, 1);
    if (const auto kib = static_cast<std::size_t>(setting("leak_kib", 0));
        std::ssize(leaked) < setting("leak_steps", steps))
      leaked.emplace_back(kib << 10, 1);
    if (action == "nan") model.weights[0] = std::nanf("");
    const bool are_long = action == "long" || done >= setting("long_from", steps);
    if (std::isnan(make_passes(worker, sampler.next(), done + 1, are_long))) loss = std::nan("");
    std::this_thread::sleep_for(std::chrono::microseconds(setting("pace", 2000)));
    barrier.wait();
    if (setting("fence", 0) != 0) worker.fence();
    if (setting("meet", 0) != 0) barrier.wait();
    fault("update", done);
    model.update(data);
    loss += static_cast<double>(setting("untracked", 0));
    worker.step(done >= setting("nan_loss_from", steps) || action == "nan-loss" ? std::nan("") : loss);
    if (worker.rank() == 0 && (done + 1) % 10 == 0) say(fmt::format("step {}", done + 1));
  }
  if (fault("finish", 0).empty() && worker.rank() == 0 && !worker.stopping())
    say(fmt::format("weights {:016x}", model.hash()));
  say(fmt::format("rank {} leaves at {}", worker.rank(), done));
  return worker.finish();
}

int train_with_no_handler() {
  int code = 0;
  std::thread([&] { code = train(); }).join();
  return code;
}

}  // namespace

int main(int argc, char** argv) try {
  for (const std::string word : std::span(argv + 1, argv + argc))
    settings.emplace(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
  return setting("uncaught", 0) != 0 ? train_with_no_handler() : train();
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
