// The choice of checkpoint over generated folder trees.
#include <rapidcheck.h>

#include <cstdlib>
#include <map>

#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

int between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }
bool coin() { return between(0, 1) == 1; }
std::string one_of(const std::vector<std::string>& choices) {
  return choices.at(static_cast<std::size_t>(between(0, static_cast<int>(choices.size()) - 1)));
}

/// How a trainer saves. In the names, {0} stands for the step.
struct Layout {
  std::string checkpoint;
  std::vector<std::string> files;
};

Layout any_layout() {
  const std::vector<Layout> layouts{
      {"ckpt_{0}.pt", {"ckpt_{0}.pt"}},
      {"model_{0:06}.pth", {"model_{0:06}.pth"}},
      {"epoch=1-step={0}.ckpt", {"epoch=1-step={0}.ckpt"}},
      {"resnet_epoch_{0}.pth.tar", {"resnet_epoch_{0}.pth.tar"}},
      {"ckpt_{0}_rank0.pt", {"ckpt_{0}_rank0.pt", "ckpt_{0}_rank1.pt"}},
      {"checkpoint-{0}", {"checkpoint-{0}/pytorch_model.bin", "checkpoint-{0}/optimizer.pt"}},
      {"{0}", {"{0}/model.pt", "{0}/optimizer.pt"}},
      {"step_{0}", {"step_{0}/__0_0.distcp", "step_{0}/.metadata"}}};
  return layouts.at(static_cast<std::size_t>(between(0, static_cast<int>(layouts.size()) - 1)));
}

std::string at_step(const std::string& name, int step) { return fmt::format(fmt::runtime(name), step); }

class Trees : public Scratch {
 protected:
  /// RC_PARAMS can give another seed.
  void holds(const std::function<void()>& property) {
    setenv("RC_PARAMS", "seed=20260101 max_success=200", 0);
    EXPECT_TRUE(rc::check([&] {
      fs::current_path(root);
      fs::remove_all("project");
      fs::remove_all("moved");
      fs::create_directory("project");
      fs::current_path("project");
      layout_ = any_layout();
      folder_ = fs::path("out") / one_of({"", "42", "checkpoints", "a/b/c/d/e/f", "2026-01-01/10-00-00/weights"});
      command_ = coin() ? "t --output_dir out" : "t";
      step_ = 0;
      complete_.reset();
      property();
    }));
  }

  /// Waiting for the kernel's clock before each file would be too slow, so they get times from the last second.
  void put(const fs::path& file, const std::string& text) {
    fs::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << text;
    time_ = std::max(time_ + 1us, fs::file_time_type::clock::now() - 500ms);
    fs::last_write_time(file, time_);
  }

  void save(int step, const std::string& content, bool torn = false) {
    for (const std::string& file : layout_.files) {
      const bool is_last = file == layout_.files.back();
      put(folder_ / at_step(file, step), torn && is_last ? "PK\3\4" : zip_of(content + file + std::to_string(step)));
    }
  }

  /// Its steps are odd, and ours are even.
  void another_run_saves() {
    for (int count = between(0, 3); count > 0; --count) save(2 * between(0, 400) + 1, "theirs");
  }

  /// One attempt's work, which may end in the middle of a save.
  void train() {
    for (int count = between(0, 3); count > 0; --count) {
      save(step_ += 2 * between(1, 60), "ours");
      complete_ = folder_ / at_step(layout_.checkpoint, step_);
      const std::string noise = one_of({"samples/{0}/a.png", "eval/results_epoch_{0}.pkl", "log_{0}.txt", "best.pt",
                                        "events.out.tfevents.{0}", "ckpt_{0}.pt.tmp", "predictions_step_{0}.npz"});
      put(folder_ / at_step(noise, step_), zip);
    }
    if (coin()) save(step_ += 2, "ours", true);
  }

  [[nodiscard]] std::optional<fs::path> resumed_from() const {
    return launch.resumes_from ? std::optional(launch.resumes_from->path) : std::nullopt;
  }

  static std::map<fs::path, std::string> tree() {
    std::map<fs::path, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(".")) {
      if (entry.is_regular_file()) files[entry.path()] = read(entry.path());
    }
    return files;
  }

  Layout layout_;
  fs::path folder_;
  std::string command_;
  int step_ = 0;
  std::optional<fs::path> complete_;  ///< The newest that this run finished.
  fs::file_time_type time_ = fs::file_time_type::min();
};

TEST_F(Trees, ARestartTakesTheNewestCompleteCheckpointOfThisRunAndNoOther) {
  holds([&] {
    another_run_saves();
    start(command_, {.knobs = {"resume=--from"}});
    RC_ASSERT(!resumed_from());
    for (int attempts = between(1, 3); attempts > 0; --attempts) {
      train();
      end_attempt();
      another_run_saves();
      restart();
      RC_ASSERT(resumed_from().value_or("").string() == complete_.value_or("").string());
    }
  });
}

TEST_F(Trees, TheChoiceSurvivesAMoveOrACopyOfTheProject) {
  holds([&] {
    const bool absolute = coin();
    const auto command = [&] { return absolute ? "t --output_dir " + fs::absolute("out").string() : command_; };
    another_run_saves();
    start(command(), {.knobs = {"resume=--from"}});
    train();
    end_attempt();
    fs::current_path(root);
    coin() ? fs::rename("project", "moved") : fs::copy("project", "moved", fs::copy_options::recursive);
    fs::current_path("moved");
    wrapped.emplace(policies::split(command(), ' '), Options{.knobs = {"resume=--from"}});
    restart();
    RC_ASSERT(resumed_from().has_value() == complete_.has_value());
    if (complete_) RC_ASSERT(fs::equivalent(*resumed_from(), *complete_));
  });
}

TEST_F(Trees, AfterRollbacksEveryFileIsWhereItWas) {
  holds([&] {
    another_run_saves();
    start(command_ + " --resume auto");
    train();
    const auto before = tree();
    for (int rollbacks = between(1, 3); rollbacks > 0; --rollbacks) {
      restart();
      end_attempt();
      if (const auto suspect = launch.point->suspect) request.saves.rejected.push_back(*suspect);
      RC_ASSERT(tree() == before);
    }
  });
}

}  // namespace
}  // namespace supervise::supervisor
