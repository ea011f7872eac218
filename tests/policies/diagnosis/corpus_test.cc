// Model-labelled failure logs, shaped after public reports. logs/README.md gives the formats.
#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "policies/diagnosis/explain.h"
#include "policies/diagnosis/position.h"
#include "policies/diagnosis/signatures.h"
#include "policies/diagnosis/stack_phase.h"
#include "policies/diagnosis/wording.h"

namespace supervise::policies {
namespace {

struct Sample {
  std::string name;
  std::string cause;
  std::string phase;
  std::string ends;
  std::string log = {};
};

std::vector<Sample> corpus() {
  std::vector<Sample> samples;
  for (const auto& file : std::filesystem::directory_iterator("tests/policies/diagnosis/logs")) {
    if (file.path().extension() == ".md") continue;
    std::ifstream in(file.path());
    for (std::string line; std::getline(in, line);) {
      if (file.path().extension() == ".jsonl") {
        const auto json = nlohmann::json::parse(line);
        samples.push_back({json["name"], json["cause"], json["phase"], json["ends"], json["stderr"]});
      } else if (line.starts_with("@@ ")) {
        auto& sample = samples.emplace_back();
        std::istringstream(line.substr(3)) >> sample.name >> sample.cause >> sample.phase >> sample.ends;
      } else {
        samples.back().log += line + '\n';
      }
    }
  }
  return samples;
}

std::optional<Ending> ending_of(const std::string& ends) {
  if (ends.starts_with("exit:")) return Ending{.code = std::stoi(ends.substr(5))};
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    if (ends == "signal:" + signal_name(signal)) return Ending{.signal = signal};
  }
  EXPECT_EQ(ends, "unknown");
  return std::nullopt;
}

void expect_labels(const std::function<std::string(const std::string&)>& disguise, std::size_t piece = 1 << 20) {
  const auto samples = corpus();
  ASSERT_GE(samples.size(), 24U);
  for (const auto& sample : samples) {
    Explainer explainer;
    const auto log = disguise(sample.log);
    for (std::size_t at = 0; at < log.size(); at += piece) explainer.feed(std::string_view(log).substr(at, piece));
    const auto diagnosis = explainer.finish(ending_of(sample.ends));
    EXPECT_EQ(diagnosis ? to_string(diagnosis->cause) : "none", sample.cause) << sample.name;
    EXPECT_EQ(diagnosis ? to_string(diagnosis->phase) : "unknown", sample.phase) << sample.name;
  }
}

auto around_lines(const std::string& before, const std::string& after = "") {
  return [=](const std::string& log) {
    std::string result;
    std::istringstream in(log);
    for (std::string line; std::getline(in, line);) result += before + line + after + '\n';
    return result;
  };
}

TEST(Corpus, EveryBuiltInPatternCompiles) {
  EXPECT_EQ(built_in_signatures().errors(), std::vector<std::string>{});
  EXPECT_EQ(built_in_frames().errors(), std::vector<std::string>{});
  EXPECT_EQ(built_in_activities().errors(), std::vector<std::string>{});
}

TEST(Corpus, GetsAdviceThatFits) {
  // By the log's name: words that the advice must have, and words that would not fit.
  const std::map<std::string, std::pair<std::string, std::string>> expected = {
      {"axolotl-wrapped-oom-after-eval", {"expandable_segments", "evaluation"}},
      {"zerosearch-gpu-held-by-other-process", {"Another process", "batch"}},
      {"lmmr1-vllm-wake-up-oom", {"gpu_memory_utilization", "first step"}},
      {"openpi-jax-init-state-oom", {"shard the model", "batch"}},
      {"gssdf-libtorch-oom", {"batch", "first step"}},
      {"mmseg-fragmented-oom-in-validation", {"fragmentation", "Another process"}},
      {"verl-ray-oom-saving-critic", {"Saving", "batch"}},
      {"fastchat-killed-loading-shards", {"more RAM", "batch"}},
      {"verl-actor-died-in-rollout", {"dmesg", "first step"}},
      {"deepspeed-clm-minus-11", {"debugger", "GPU kernel"}},
      {"mmseg-segv-after-will-be-saved", {"debugger", "GPU kernel"}},
      {"swift-grpo-illegal-instruction", {"CUDA_LAUNCH_BLOCKING", "CPU"}},
      {"torchtune-watchdog-on-save", {"only waiting", "never all met"}},
      {"torchtitan-allgather-timeout", {"only waiting", "never all met"}},
      {"deepspeed-docker-ib-completion", {"InfiniBand", "Fix"}},
      {"qlora-no-valid-checkpoint", {"is missing", "damaged"}},
      {"nemo-unexpected-result-nan", {"learning rate", "Fix"}},
      {"grpo-probability-tensor-nan", {"learning rate", "Fix"}},
      {"swift-sighup-closed-terminal", {"terminal", "scheduler"}},
      {"ultralytics-nvlink-peer-access", {"another node", "Fix"}},
      {"remora-weights-only-on-resume", {"weights_only=False", "damaged"}},
      {"openr1-grpo-batch-not-divisible", {"its arguments", "Run it again"}},
      {"datasets-streaming-transient-not-found", {"Run it again", "Fix"}},
      {"hub-fails-while-streaming", {"Run it again", "Fix"}},
      {"first-collective-times-out-alone", {"never all met", "saves"}},
      {"verl-oom-in-log-probs", {"Lower the batch", "Another process"}},
      {"titan-checkpoint-lacks-a-key", {"does not fit this model", "damaged"}},
  };
  const auto samples = corpus();
  for (const auto& [name, words] : expected) {
    const auto sample = std::ranges::find(samples, name, &Sample::name);
    ASSERT_NE(sample, samples.end()) << name;
    Explainer explainer;
    explainer.feed(sample->log);
    const auto advice = explainer.finish(ending_of(sample->ends)).value().advice;
    EXPECT_THAT(advice, testing::HasSubstr(words.first)) << name;
    EXPECT_THAT(advice, testing::Not(testing::HasSubstr(words.second))) << name;
  }
}

TEST(Corpus, GetsItsLabels) { expect_labels(std::identity{}); }
TEST(Corpus, MayBeCutAnywhere) { expect_labels(around_lines("\x1b[1;31m", "\x1b[0m"), 3); }
TEST(Corpus, WithWindowsLineEnds) { expect_labels(around_lines("", " \r")); }
TEST(Corpus, WithRankPrefixes) { expect_labels(around_lines("[default3]:")); }
TEST(Corpus, WithSrunLabels) { expect_labels(around_lines(" 7: ")); }
TEST(Corpus, WithContainerTimestamps) { expect_labels(around_lines("2025-03-01T10:11:12.123456789Z ")); }

TEST(Corpus, AfterBinaryNoise) {
  expect_labels([](const std::string& log) { return std::string("\xc3\x28\xff\0\x80\x1b\n", 7) + log; });
}

TEST(Corpus, CopiedFromAWebPage) {
  expect_labels([](const std::string& log) {
    std::string result;
    for (const char byte : log) result += byte == ' ' ? "\u00a0" : std::string(1, byte);
    return result;
  });
}

TEST(Corpus, InUtf16) {
  expect_labels([](const std::string& log) {
    std::string result = "\xff\xfe";
    for (const char byte : log) result += {byte, '\0'};
    return result;
  });
}

}  // namespace
}  // namespace supervise::policies
