#include "policies/diagnosis/explain.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <malloc.h>

#include <csignal>
#include <random>

#include "policies/diagnosis/text/line_splitter.h"

namespace supervise::policies {
namespace {

constexpr std::size_t long_log = 8 << 20;
constexpr auto out_of_memory = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n";

std::string repeated(const std::string& text, std::size_t size = long_log) {
  std::string result;
  while (result.size() < size) result += text;
  return result;
}

std::optional<Diagnosis> explain(const std::string& log, std::optional<Ending> ending = Ending{.code = 1},
                                 const std::vector<Signature>& own = {}) {
  Explainer explainer(own);
  explainer.feed(log);
  return explainer.finish(ending);
}

TEST(Explain, FindsNothingInAHealthyLog) {
  EXPECT_FALSE(explain("", std::nullopt));
  EXPECT_FALSE(explain("step 1 loss 2.0\nWARNING: CUDA out of memory, skipping\nstep 2 loss 1.9\n", std::nullopt));
  EXPECT_FALSE(explain("step 1 loss 2.0\nERROR could not plot\n", Ending{}));
}

TEST(Explain, FindsAFailureBuriedInALongLog) {
  const auto noise = repeated("worker heartbeat ok\n");
  EXPECT_EQ(explain(noise + out_of_memory + noise)->cause, Cause::device_memory);
  EXPECT_EQ(explain(noise + "arena 7 full\n" + noise, {}, {{"arena 7", Cause::hardware}})->cause, Cause::hardware);
}

TEST(Explain, FindsAFailureInALogWithNoNewline) {
  const auto noise = repeated("x");
  EXPECT_EQ(explain(noise + " No space left on device " + noise)->cause, Cause::disk_full);
}

TEST(Explain, KeepsTheFirstErrorThroughAFloodOfLaterOnes) {
  const auto flood = repeated("BrokenPipeError: [Errno 32] Broken pipe\nKeyError: 'later'\n", 1 << 20);
  EXPECT_EQ(explain("ValueError: first\n" + flood)->summary, "ValueError: first");
}

TEST(Explain, ForgetsAFailureThatTrainingWentOnFrom) {
  std::string log = out_of_memory;
  for (int step = 0; log.size() < long_log; ++step) log += fmt::format("step {} loss 2.0 {:200}.\n", step, "");
  EXPECT_EQ(explain(log, Ending{.signal = SIGKILL})->cause, Cause::killed);
}

TEST(Explain, HoldsNoMoreMemoryForALongerLog) {
  const auto heap = [] {
#if __GLIBC_PREREQ(2, 33)
    const auto counts = mallinfo2();
#else
    const auto counts = mallinfo();
#endif
    return counts.uordblks + counts.hblkhd;
  };
  const auto log = repeated(fmt::format("[rank1]:   File \"a.py\", line 1, in f\n{}{:9000}.\n", out_of_memory, ""));
  Explainer explainer;
  explainer.feed(log);
  const auto before = heap();
  for (int i = 0; i < 8; ++i) explainer.feed(log);
  EXPECT_LT(heap(), before + (1 << 20));
}

TEST(Explain, GivesPrintableTextForAnyBytes) {
  const std::vector<std::string> pieces = {"\n",
                                           "\r",
                                           "\x1b[",
                                           "\x1b]",
                                           "  File \"",
                                           "\", line 3",
                                           ", in f",
                                           " in g",
                                           "#1 ",
                                           "Traceback (most recent call last):",
                                           "ValueError: ",
                                           "[rank2]:",
                                           "%|",
                                           " [",
                                           "Original ",
                                           "During handling of the above exception",
                                           "\xe2\x94",
                                           "step 1",
                                           "Current thread 0x1",
                                           "Thread 0x2 (most recent call first)",
                                           "it/s]",
                                           "9999999999"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must be repeatable
  for (int round = 0; round < 300; ++round) {
    std::string log;
    for (int i = 0; i < 300; ++i) {
      log += random() % 8 == 0 ? std::string(1, static_cast<char>(random())) : pieces[random() % pieces.size()];
    }
    auto diagnosis = explain(log).value();
    diagnosis.evidence.push_back(diagnosis.summary);
    for (const auto& line : diagnosis.evidence) ASSERT_EQ(printable(line, 2000), line) << "round " << round;
  }
}

}  // namespace
}  // namespace supervise::policies
