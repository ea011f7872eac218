#include "policies/diagnosis/diagnose.h"

#include <gmock/gmock.h>

#include <csignal>
#include <functional>

namespace supervise::policies {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::HasSubstr;

constexpr std::uint64_t gib = 1 << 30;
constexpr Ending sigkill{.signal = SIGKILL};
constexpr Ending exit_1{.code = 1};
constexpr auto lost_peer = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.1]:4\n";
constexpr auto type_error = R"(Traceback (most recent call last):
  File "/srv/fit.py", line 12, in train_step
    net(x, past=None)
  File "/opt/venv/lib/python3.12/site-packages/torch/nn/module.py", line 9, in _call
    return forward(*args)
TypeError: forward() got an unexpected keyword argument 'past'
)";

Evidence one_rank(Ending ending, const std::string& output = "") {
  return {.ranks = {{.ending = ending, .ended = 100s, .output = output}}};
}

/// Sixty samples over ten minutes, from a function of the share of that time gone by.
std::vector<MemorySample> history(const std::function<double(double)>& gibibytes) {
  std::vector<MemorySample> samples;
  for (int i = 1; i <= 60; ++i) samples.push_back({i * 10s, static_cast<std::uint64_t>(gibibytes(i / 60.0) * gib)});
  return samples;
}

bool leaks(const std::function<double(double)>& gibibytes, Heartbeat heartbeat = {Phase::train, 500}) {
  auto evidence = one_rank(sigkill);
  evidence.ranks[0].heartbeat = heartbeat;
  evidence.memory = {.history = history(gibibytes), .limit = 32 * gib, .cgroup_oom_kills = 1};
  return diagnose(evidence).memory.leak;
}

TEST(Names, RoundTrip) {
  for (int i = 0; i <= static_cast<int>(Cause::disk_full); ++i) {
    EXPECT_EQ(parse_cause(to_string(static_cast<Cause>(i))), static_cast<Cause>(i));
  }
  EXPECT_EQ(parse_phase("eval"), Phase::eval);
  EXPECT_EQ(parse_cause("host_memory"), std::nullopt);
  EXPECT_EQ(to_string(FailureKind::unsaved_exit), "unsaved-exit");
  EXPECT_EQ(parse_failure_kind("supervisor-killed"), FailureKind::supervisor_killed);
}

TEST(Blame, AVictimIsNotBlamedForBeingReapedFirst) {
  const auto diagnosis = diagnose({.ranks = {{0, exit_1, 10s, lost_peer}, {1, sigkill, 15s}}});
  EXPECT_EQ(diagnosis.cause, Cause::killed);
  EXPECT_EQ(diagnosis.rank, 1);
  EXPECT_EQ(diagnosis.exit_code, 137);
  EXPECT_THAT(diagnosis.evidence, Contains("rank 0 only lost its peer"));
}

TEST(Blame, AKillBeatsAnUnknownErrorAtTheSameMoment) {
  EXPECT_EQ(diagnose({.ranks = {{0, exit_1, 10s, "error: ring broke\n"}, {1, sigkill, 10100ms}}}).rank, 1);
  EXPECT_EQ(diagnose({.ranks = {{0, exit_1, 10s, "error: ring broke\n"}, {1, sigkill, 20s}}}).rank, 0);
}

TEST(Blame, ARankThatPrintedItsErrorButHadNotExitedBeatsAVictim) {
  const auto diagnosis = diagnose({.ranks = {{0, exit_1, 10s, lost_peer}, {1, std::nullopt, 11s, type_error}}});
  EXPECT_EQ(diagnosis.cause, Cause::program_error);
  EXPECT_EQ(diagnosis.rank, 1);
}

TEST(Blame, WithOnlyVictimsThePeerWasElsewhere) {
  EXPECT_EQ(diagnose({.ranks = {{0, exit_1, 10s, lost_peer}, {1, exit_1, 9s, lost_peer}}}).cause, Cause::peer_lost);
}

TEST(Blame, AShellsExitCodeCountsAsItsSignal) {
  EXPECT_EQ(diagnose(one_rank({.code = 137})).cause, Cause::killed);
  EXPECT_EQ(diagnose(one_rank({.code = 139})).cause, Cause::native_crash);
  EXPECT_EQ(diagnose(one_rank({.code = 9})).cause, Cause::program_error);
}

TEST(OwnRanks, TheOutputNamesTheRankAndSignal) {
  auto evidence = one_rank(exit_1, "ProcessExitedException: process 3 terminated with signal SIGSEGV\n");
  evidence.own_ranks = true;
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.cause, Cause::native_crash);
  EXPECT_EQ(diagnosis.rank, 3);
  EXPECT_EQ(diagnosis.exit_code, 1);
}

TEST(OwnRanks, TheProcessTreeShowsAKillThatTheOutputDoesNot) {
  auto evidence = one_rank(exit_1, lost_peer);
  evidence.own_ranks = true;
  evidence.descendants = {{.own_rank = 0, .ending = exit_1, .ended = 98s},
                          {.own_rank = 2, .ending = sigkill, .ended = 98100ms}};
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.cause, Cause::killed);
  EXPECT_EQ(diagnosis.rank, 2);
}

TEST(OwnRanks, SurvivorsThatTheLauncherKilledAreNotBlamed) {
  auto evidence = one_rank(exit_1);
  evidence.own_ranks = true;
  evidence.descendants = {{.own_rank = 1, .ending = Ending{.code = 3}, .ended = 69s},
                          {.own_rank = 0, .ending = sigkill, .ended = 99s},
                          {.ending = Ending{.signal = SIGPIPE}, .ended = 68s}};
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.cause, Cause::program_error);
  EXPECT_EQ(diagnosis.rank, 1);
}

TEST(ProgramError, ShowsTheErrorAndWhere) {
  const auto diagnosis = diagnose(one_rank(exit_1, type_error));
  EXPECT_EQ(diagnosis.summary, "TypeError: forward() got an unexpected keyword argument 'past'");
  EXPECT_THAT(diagnosis.evidence, Contains("at module.py:9 in _call, called from fit.py:12 in train_step"));
}

TEST(ProgramError, IsNotPlacedInOurHook) {
  const auto diagnosis = diagnose(one_rank(exit_1, R"(Traceback (most recent call last):
  File "fit.py", line 26, in main
  File "/proc/7/fd/11/_supervise_hook/saves.py", line 52, in save
  File "/lib/site-packages/torch/serialization.py", line 856, in save
KeyError: 'model'
)"));
  EXPECT_THAT(diagnosis.evidence, Contains(HasSubstr("called from fit.py:26")));
}

TEST(ProgramError, WithNoMessageShowsTheCodeAndLastLine) {
  const auto diagnosis = diagnose(one_rank({.code = 3}, "need a \x1b[1mcorpus\x1b[0m \xff\n"));
  EXPECT_EQ(diagnosis.summary, "the process exited with code 3");
  EXPECT_THAT(diagnosis.evidence, Contains("its last line: need a corpus ?"));
}

TEST(ProgramError, IsReadFromTheErrorFileWhateverItHolds) {
  auto evidence = one_rank(exit_1);
  evidence.ranks[0].error_file = R"({"message": {"message": "x", "extraInfo": {"py_callstack": "KeyError: 'y'\n"}}})";
  EXPECT_EQ(diagnose(evidence).summary, "KeyError: 'y'");
  for (const auto* text : {"{\"message\": ", "[1]", "{\"message\": 3}"}) {
    evidence.ranks[0].error_file = text;
    EXPECT_EQ(diagnose(evidence).summary, "the process exited with code 1");
  }
}

TEST(Heartbeat, BeatsWhatTheOutputSuggests) {
  auto evidence = one_rank(sigkill, "epoch 2 step 40 loss 1.0\n");
  auto diagnosis = diagnose(evidence);
  EXPECT_EQ(std::tuple(diagnosis.phase, diagnosis.step, diagnosis.epoch), std::tuple(Phase::train, 40, 2));
  evidence.ranks[0].heartbeat = {Phase::eval, 44, 3};
  diagnosis = diagnose(evidence);
  EXPECT_EQ(std::tuple(diagnosis.phase, diagnosis.step, diagnosis.epoch), std::tuple(Phase::eval, 44, 3));
}

TEST(Kill, IsOutOfMemoryOnlyWithEvidence) {
  const auto cause_with = [](const MemoryEvidence& memory) {
    auto evidence = one_rank(sigkill);
    evidence.memory = memory;
    return diagnose(evidence).cause;
  };
  EXPECT_EQ(cause_with({.history = {{1s, 2 * gib}}, .limit = 32 * gib}), Cause::killed);
  EXPECT_EQ(cause_with({.cgroup_oom_kills = 1}), Cause::host_memory);
  EXPECT_EQ(cause_with({.system_oom_kills = 1}), Cause::host_memory);
  EXPECT_EQ(cause_with({.history = {{1s, 31 * gib}}, .limit = 32 * gib}), Cause::host_memory);
}

TEST(MemoryFacts, ShowHowFarAKillOrCrashWasFromTheLimit) {
  for (const int signal : {SIGKILL, SIGSEGV}) {
    auto evidence = one_rank({.signal = signal});
    evidence.memory = {.history = {{1s, 3 * gib}, {2s, gib}}, .limit = 32 * gib};
    const auto diagnosis = diagnose(evidence);
    EXPECT_EQ(diagnosis.cause, signal == SIGKILL ? Cause::killed : Cause::native_crash);
    EXPECT_EQ(diagnosis.memory.used, 3 * gib);
    EXPECT_EQ(diagnosis.memory.limit, 32 * gib);
  }
}

TEST(Kill, ThatAWrapperSwallowedShowsInTheCgroup) {
  auto evidence = one_rank(exit_1);
  evidence.memory = {.history = {{1s, 29 * gib}}, .limit = 32 * gib, .cgroup_oom_kills = 1};
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.summary, "out of host memory");
  EXPECT_THAT(diagnosis.evidence, Contains("the job held 29.0 GiB of 32.0 GiB, and the kernel's OOM count rose"));
}

TEST(Kill, OfSomeoneElseDoesNotExplainABug) {
  auto evidence = one_rank(exit_1, type_error);
  evidence.memory = {.cgroup_oom_kills = 1, .system_oom_kills = 1};
  EXPECT_EQ(diagnose(evidence).cause, Cause::program_error);
}

TEST(Leak, IsSteadyGrowthEvenUnderSpikes) {
  EXPECT_TRUE(leaks([](double t) { return 8 + 24 * t; }));
  EXPECT_TRUE(leaks([](double t) { return 8 + 20 * t + (static_cast<int>(t * 60) % 3 == 0 ? 4 : 0); }));
}

TEST(Leak, MayFollowALongStartUp) {
  EXPECT_TRUE(leaks([](double t) { return t < 0.1 ? 80 * t : t < 0.6 ? 8 : 8 + 60 * (t - 0.6); }));
}

TEST(Leak, IsNotASpikeAStepOrAWarmUp) {
  EXPECT_FALSE(leaks([](double t) { return t < 0.97 ? 8 : 32; }));
  EXPECT_FALSE(leaks([](double t) { return t < 0.97 ? 8 + t : 32; }));
  EXPECT_FALSE(leaks([](double t) { return t < 0.5 ? 8 : 31; }));
  EXPECT_FALSE(leaks([](double t) { return std::min(31.0, 200 * t); }));
  EXPECT_FALSE(leaks([](double t) { return 32 * t; }, {Phase::startup}));
  EXPECT_FALSE(leaks([](double t) { return 32 * t; }, {Phase::train, 1}));
}

TEST(Leak, IsNotGrowthThatCannotAccountForTheFailure) {
  std::string steps;
  for (int step = 0; step < 20; ++step) steps += "step " + std::to_string(step) + " loss 1.0\n";
  const auto leaks_before = [&](const std::string& error, std::uint64_t limit, int times_faster) {
    auto evidence = one_rank(exit_1, steps + error);
    evidence.memory = {.history = history([](double t) { return t; }), .limit = limit};
    for (auto& sample : evidence.memory.history) sample.time /= times_faster;
    return diagnose(evidence).memory.leak;
  };
  EXPECT_TRUE(leaks_before("MemoryError\n", gib, 100));
  EXPECT_FALSE(leaks_before("MemoryError\n", 32 * gib, 100));
  EXPECT_FALSE(leaks_before("RuntimeError: DefaultCPUAllocator: you tried to allocate 4294967296 bytes.\n", gib, 1));
}

TEST(MemoryFacts, ComeFromTheMessageAndTheStack) {
  const auto diagnosis = diagnose(one_rank(exit_1, R"(Traceback (most recent call last):
  File "/srv/fit.py", line 12, in validate
    dist.all_gather(out, mine)
RuntimeError: CUDA out of memory. Tried to allocate 1.50 GiB (GPU 0; 16.00 GiB total capacity; 12.00 GiB already allocated)
)"));
  EXPECT_EQ(diagnosis.memory.requested, 3 * gib / 2);
  EXPECT_EQ(diagnosis.memory.used, 12 * gib);
  EXPECT_EQ(diagnosis.memory.limit, 16 * gib);
  EXPECT_TRUE(diagnosis.memory.in_gather);
  EXPECT_THAT(diagnosis.advice, HasSubstr("gather"));
  const auto* refused = "error: DefaultCPUAllocator: can't allocate memory: you tried to allocate 42000000000 bytes.\n";
  EXPECT_EQ(diagnose(one_rank(exit_1, refused)).memory.requested, 42'000'000'000U);
}

TEST(Crash, InPythonNamesTheFrameAndExtension) {
  const auto diagnosis = diagnose(one_rank({.signal = SIGSEGV}, R"(Fatal Python error: Segmentation fault

Thread 0x00007f01 (most recent call first):
  File "/usr/lib/python3.12/threading.py", line 359 in wait

Current thread 0x00007f02 (most recent call first):
  File "/opt/venv/lib/python3.12/site-packages/fastnms/ops.py", line 14 in keep_best
  File "/srv/fit.py", line 83 in train_step

Extension modules: numpy._core._multiarray_umath, torch._C, fastnms._kernels, cv2 (total: 4)
)"));
  EXPECT_EQ(diagnosis.location, "ops.py:14 in keep_best");
  EXPECT_THAT(diagnosis.evidence, Contains("extension modules to suspect: fastnms._kernels"));
}

TEST(Crash, InAWorkerNamesTheNativeFrame) {
  const auto diagnosis = diagnose(one_rank({.signal = SIGSEGV}, R"(supervise: fatal signal SIGSEGV, stack:
  #0 ? (libc.so.6+0x3c050)
  #1 ops::keep_best(float const*, int) (libops.so+0x1a2b)
  #2 ? (tagger+0x77)
)"));
  EXPECT_EQ(diagnosis.location, "ops::keep_best(float const*, int) (libops.so+0x1a2b)");
  EXPECT_THAT(diagnosis.evidence, Contains(HasSubstr("called from ? (tagger+0x77)")));
}

TEST(Hang, ShowsWhereTheRankWasStuck) {
  const auto* dump = R"(Fatal Python error: Aborted

Current thread 0x00007f02 (most recent call first):
  File "/srv/fit.py", line 40 in next_batch
)";
  const auto diagnosis = diagnose({.ranks = {{0, exit_1, 9s, lost_peer}, {1, Ending{.signal = SIGABRT}, 10s, dump}},
                                   .finding = Finding{Cause::hang, 1, "no heartbeat for 30 s"}});
  EXPECT_EQ(diagnosis.cause, Cause::hang);
  EXPECT_EQ(diagnosis.rank, 1);
  EXPECT_THAT(diagnosis.evidence,
              testing::IsSupersetOf({"no heartbeat for 30 s", "waiting at fit.py:40 in next_batch"}));
}

TEST(Hang, IsNotACrashOfTheRanksThatWereAbortedForTheirStacks) {
  const Ending aborted{.signal = SIGABRT};
  const auto diagnosis = diagnose({.ranks = {{0, aborted, 9s, "Fatal Python error: Aborted\n"}, {1, aborted, 10s}},
                                   .finding = Finding{Cause::hang, 1, "no heartbeat for 30 s"}});
  EXPECT_EQ(diagnosis.cause, Cause::hang);
  EXPECT_EQ(diagnosis.rank, 1);
}

TEST(Hang, ThatFollowedFromAnErrorIsThatError) {
  const auto diagnosis = diagnose({.ranks = {{0, std::nullopt, 9s}, {1, std::nullopt, 9s, type_error}},
                                   .finding = Finding{Cause::hang, 0, "no heartbeat for 30 s"}});
  EXPECT_EQ(diagnosis.cause, Cause::program_error);
  EXPECT_EQ(diagnosis.rank, 1);
}

TEST(Hang, IsNotExplainedByAnErrorThatWasCaughtLongBefore) {
  for (const auto& output : {type_error + std::string("step 1 loss 2\nstep 2 loss 1\n"),
                             std::string("ModuleNotFoundError: No module named 'triton'\n")}) {
    const auto diagnosis = diagnose({.ranks = {{0, std::nullopt, 9s}, {1, std::nullopt, 9s, output}},
                                     .finding = Finding{Cause::hang, 0, "no heartbeat for 30 s"}});
    EXPECT_EQ(diagnosis.cause, Cause::hang) << output;
  }
}

TEST(Finding, OfTheMemoryLimitBeatsTheKillThatEnforcedIt) {
  const auto diagnosis = diagnose({.ranks = {{0, sigkill, 9s}, {.rank = 1, .ending = sigkill, .peak_memory = gib}},
                                   .finding = Finding{Cause::host_memory, {}, "over --memory-limit"}});
  EXPECT_EQ(diagnosis.cause, Cause::host_memory);
  EXPECT_EQ(diagnosis.rank, 1);
}

TEST(Node, IsThatOfTheBlamedRankAndIsUnsetOnOneNode) {
  Evidence evidence{.ranks = {{0, exit_1, 10s, lost_peer}, {.rank = 1, .ending = sigkill, .node = 1}}, .nodes = 2};
  EXPECT_EQ(diagnose(evidence).node, 1);
  evidence.finding = Finding{Cause::diverged, 0, "the loss is NaN"};
  EXPECT_EQ(diagnose(evidence).node, 0);
  EXPECT_EQ(diagnose(one_rank(sigkill)).node, std::nullopt);
}

TEST(Node, OfALauncherIsNamedButItsRankOnlyFromADescendant) {
  Evidence evidence{
      .ranks = {{0, exit_1, 10s, lost_peer},
                {.rank = 1, .ending = exit_1, .ended = 10s, .output = "[rank0]: ValueError: no\n", .node = 1}},
      .own_ranks = true,
      .nodes = 2};
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.node, 1);
  EXPECT_EQ(diagnosis.rank, std::nullopt);
  EXPECT_THAT(diagnosis.evidence, testing::Not(Contains(HasSubstr("only lost"))));
  evidence.descendants = {{.rank = 1, .own_rank = 4, .ending = exit_1, .ended = 9s}};
  EXPECT_EQ(diagnose(evidence).rank, 4);
}

TEST(Ending, WithNoOutputGivesTheCause) {
  EXPECT_EQ(diagnose(one_rank({.signal = SIGTERM})).cause, Cause::preempted);
  EXPECT_EQ(diagnose(one_rank({.signal = SIGPIPE})).cause, Cause::peer_lost);
  EXPECT_EQ(diagnose(one_rank({.signal = SIGALRM})).cause, Cause::hang);
  EXPECT_EQ(diagnose(one_rank({.code = 124})).cause, Cause::hang);
  EXPECT_EQ(diagnose(one_rank({.code = 3})).silent_exit_code, 3);
  EXPECT_EQ(diagnose(one_rank({.code = 3}, type_error)).silent_exit_code, std::nullopt);
}

TEST(UnsavedExit, IsDiagnosedOnlyIfTheOutputShowsNoError) {
  auto evidence = one_rank(exit_1, "step 9 loss 1\n");
  EXPECT_EQ(diagnose(evidence).kind, FailureKind::process);
  evidence.ranks[0].left_unsaved = true;
  const auto diagnosis = diagnose(evidence);
  EXPECT_EQ(diagnosis.kind, FailureKind::unsaved_exit);
  EXPECT_TRUE(diagnosis.evidence.empty());
  EXPECT_THAT(diagnosis.advice, HasSubstr("worker.finish()"));
  evidence.ranks[0].output += type_error;
  EXPECT_EQ(diagnose(evidence).kind, FailureKind::process);
}

TEST(OwnSignature, BeatsTheBuiltInOnes) {
  const std::vector<Signature> own = {{"^arena (full|gone)", Cause::host_memory, Phase::eval, "Raise --arena."}};
  const auto diagnosis = diagnose(one_rank(exit_1, "[rank0]: arena full\nOSError: No space left on device\n"), own);
  EXPECT_EQ(diagnosis.cause, Cause::host_memory);
  EXPECT_EQ(diagnosis.phase, Phase::eval);
  EXPECT_EQ(diagnosis.advice, "Raise --arena.");
}

TEST(OwnSignature, MustCompile) {
  EXPECT_THAT([] { validate({"(arena"}); }, testing::ThrowsMessage<std::invalid_argument>(HasSubstr("missing )")));
  EXPECT_THROW(validate({""}), std::invalid_argument);
}

}  // namespace
}  // namespace supervise::policies
