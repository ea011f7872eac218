// What a diagnosis says beyond its cause: the advice, the quoted evidence, the place, the rank and the position.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "policies/diagnosis/diagnose.h"
#include "policies/diagnosis/explain.h"

namespace supervise::policies {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr Ending exit_1{.code = 1};
constexpr Ending sigkill{.signal = SIGKILL};

Diagnosis explain(const std::string& log, Ending ending = exit_1) {
  Explainer explainer;
  explainer.feed(log);
  return explainer.finish(ending).value();
}

/// PyTorch's message on a device of 40 GiB. `processes` is its list of who holds the memory.
std::string out_of_memory(double requested, double free, const std::string& processes, double allocated,
                          double unused) {
  return fmt::format(
      "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {:.2f} GiB. GPU 0 has a total capacity of 40.00 "
      "GiB "
      "of which {:.2f} GiB is free. {} Of the allocated memory {:.2f} GiB is allocated by PyTorch, and {:.2f} GiB is "
      "reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
      "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.\n",
      requested, free, processes, allocated, unused);
}

// In a container, PyTorch lists its own process as if it were another.
const std::string device_is_full = out_of_memory(2, 1, "Process 7 has 39.00 GiB memory in use.", 38, 0.2);

TEST(Advice, ForAFullDeviceIsASmallerBatch) {
  const auto diagnosis = explain(device_is_full);
  EXPECT_THAT(diagnosis.advice, AllOf(StartsWith("Lower the batch"), Not(HasSubstr("process"))));
  EXPECT_FALSE(diagnosis.transient);
}

TEST(Advice, NamesAnotherProcessThatHoldsTheDevice) {
  const auto with_own = [](double own) {
    const auto processes = fmt::format("Including non-PyTorch memory, this process has {:.2f} GiB memory in use.", own);
    return explain(out_of_memory(2, 1, processes, own - 1, 0.2));
  };
  EXPECT_THAT(with_own(4).advice, AllOf(HasSubstr("hold 35.0 GiB"), Not(HasSubstr("batch"))));
  EXPECT_TRUE(with_own(4).transient);
  EXPECT_THAT(with_own(29).advice, AllOf(HasSubstr("hold 10.0 GiB"), HasSubstr("Lower the batch")));
  EXPECT_FALSE(with_own(29).transient);
}

TEST(Advice, BlamesNoOtherProcessForALimitThatTheTrainerHasSet) {
  const auto diagnosis = explain(out_of_memory(
      2, 20, "Including non-PyTorch memory, this process has 5.00 GiB memory in use. 4.00 GiB allowed;", 3.5, 0.2));
  EXPECT_THAT(diagnosis.advice, AllOf(StartsWith("Lower the batch"), Not(HasSubstr("process"))));
  EXPECT_FALSE(diagnosis.memory.crowded);
}

TEST(Advice, NamesFragmentationOnlyIfTheRequestWouldHaveFitted) {
  EXPECT_THAT(explain(out_of_memory(4, 1, "", 33, 5)).advice, HasSubstr("expandable_segments"));
  EXPECT_THAT(explain(out_of_memory(8, 1, "", 33, 5)).advice, Not(HasSubstr("expandable_segments")));
  EXPECT_THAT(explain(out_of_memory(0.02, 0.01, "", 39, 0.2)).advice, Not(HasSubstr("expandable_segments")));
}

TEST(Advice, DoubtsARequestLargerThanTheDevice) {
  EXPECT_THAT(explain(out_of_memory(90000, 38, "", 1, 0.2)).advice, HasSubstr("wrong shape"));
}

TEST(Advice, IsNoSmallerBatchIfTheLogShowsABatchOfOne) {
  for (const std::string settings :
       {"  Instantaneous batch size per device = 1\n  Total train batch size (w. parallel) = 64", "micro_batch_size: 1",
        "{\"train_batch_size\": 32, \"train_micro_batch_size_per_gpu\": 1}",
        "Namespace(batch_size=1, eval_batch_size=8)", "['fit.py', '--per_device_train_batch_size', '1']",
        "trainer: epochs=3, batch=1, imgsz=640"}) {
    EXPECT_THAT(explain(settings + "\nstep 1 loss 2\n" + device_is_full).advice,
                StartsWith("The batch size is already 1"))
        << settings;
  }
  for (const std::string settings : {"batch_size: 16", "per_device_eval_batch_size=1", "epoch 1, batch 1",
                                     "train=dict(batch_size=4), val=dict(batch_size=1)"}) {
    EXPECT_THAT(explain(settings + "\nstep 1 loss 2\n" + device_is_full).advice, StartsWith("Lower the batch"))
        << settings;
  }
  EXPECT_THAT(explain("eval_batch_size: 1\nValidating 1/9\n" + device_is_full).advice, HasSubstr("is already 1"));
}

TEST(Advice, TellsAGpuFaultFromACpusAndAClosedTerminalFromAScheduler) {
  EXPECT_THAT(explain("RuntimeError: CUDA error: an illegal memory access was encountered\n").advice,
              HasSubstr("CUDA_LAUNCH_BLOCKING"));
  EXPECT_THAT(explain("", {.signal = SIGILL}).advice, HasSubstr("this CPU"));
  EXPECT_THAT(explain("", {.signal = SIGHUP}).advice, HasSubstr("terminal"));
  EXPECT_THAT(explain("supervise: got SIGHUP: saving and stopping\n").advice, HasSubstr("terminal"));
  EXPECT_EQ(explain("supervise: got SIGTERM: stopping the trainer\n").cause, Cause::preempted);
  EXPECT_THAT(explain("", {.signal = SIGTERM}).advice, HasSubstr("scheduler"));
}

TEST(Transient, IsAnErrorOfANetworkAServerOrAMount) {
  for (const std::string error :
       {"requests.exceptions.ConnectionError: ('Connection aborted.', RemoteDisconnected('Remote end closed'))",
        "huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://example.com/a",
        "OSError: We couldn't connect to 'https://example.com' to load the files",
        "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
        "botocore.exceptions.ClientError: An error occurred (SlowDown) when calling the GetObject operation",
        "httpx.ReadTimeout: The read operation timed out", "OSError: [Errno 116] Stale file handle",
        "OSError: [Errno 107] Transport endpoint is not connected: '/mnt/data/a.jpg'"}) {
    const auto diagnosis = explain(error + '\n');
    EXPECT_EQ(diagnosis.cause, Cause::program_error) << error;
    EXPECT_TRUE(diagnosis.transient) << error;
    EXPECT_THAT(diagnosis.advice, HasSubstr("Run it again")) << error;
  }
}

TEST(Transient, IsNotARefusalALocalFileOrABugAfterARetry) {
  for (const std::string log :
       {"requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://example.com/a",
        "FileNotFoundError: [Errno 2] No such file or directory: 'data/train.json'",
        "AttributeError: module 'requests' has no attribute 'ConnectionError'",
        "WARNING Retrying after 503 Server Error\nKeyError: 'text'\nwandb: Network error (ReadTimeout)"}) {
    EXPECT_FALSE(explain(log + '\n').transient) << log;
  }
}

TEST(Evidence, OfACppExceptionIsItsMessage) {
  const std::string thrown = "terminate called after throwing an instance of 'c10::OutOfMemoryError'\n  what():  ";
  const auto diagnosis = explain(thrown + device_is_full.substr(device_is_full.find("CUDA")), {.signal = SIGABRT});
  EXPECT_THAT(diagnosis.evidence, ElementsAre(AllOf(StartsWith("CUDA out of memory"), EndsWith("but unallocated."))));
  EXPECT_EQ(diagnosis.memory.requested, std::uint64_t{2} << 30);
  EXPECT_EQ(explain(thrown + "no room\n").cause, Cause::device_memory);
  EXPECT_EQ(explain(thrown + "DefaultCPUAllocator: can't allocate memory\n").cause, Cause::host_memory);
}

TEST(Evidence, HasTheLaterLineThatSaysWhatWentWrong) {
  EXPECT_THAT(explain("RuntimeError: Error(s) in loading state_dict for Net:\n\tsize mismatch for head\n").evidence,
              Contains("size mismatch for head"));
  EXPECT_THAT(explain("UnpicklingError: Weights only load failed.\n(1) ...\nUnsupported global: Namespace\n").evidence,
              Contains("Unsupported global: Namespace"));
}

TEST(Evidence, KeepsTheDecisiveWordsOfALongLineAndNoValueWithoutItsName) {
  std::string log = "[ERROR] [launch.py:322:sigkill_handler] ['python', ";
  for (int i = 0; i < 200; ++i) log += "'--option', 'value', ";
  const auto evidence = explain(log + "'--token', 'horse'] exits with return code = -11\n").evidence.front();
  EXPECT_THAT(evidence,
              AllOf(StartsWith("[ERROR]"), EndsWith("exits with return code = -11"), Not(HasSubstr("horse"))));
  EXPECT_LT(evidence.size(), 450U);
}

TEST(Place, IsNotTheLaunchersFrame) {
  const std::string launcher = R"(E0201 api.py:869] failed (exitcode: -11) local_rank: 0 (pid: 41) of binary: python
Traceback (most recent call last):
  File "/srv/venv/lib/python3.12/site-packages/torch/distributed/run.py", line 880, in main
    elastic_launch(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
)";
  EXPECT_EQ(explain(launcher).location, "");
  EXPECT_EQ(explain(launcher).phase, Phase::unknown);
  const std::string dump = "Fatal Python error: Segmentation fault\n  File \"/srv/fit.py\", line 8 in forward\n";
  EXPECT_EQ(explain(dump + launcher).location, "fit.py:8 in forward");
}

constexpr auto timeout =
    "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n";

TEST(Rank, ThatReportsATimeoutOnlyWaited) {
  EXPECT_EQ(explain(timeout).rank, std::nullopt);
  EXPECT_THAT(explain(timeout).evidence, Contains("rank 0 was only waiting for others"));
  EXPECT_EQ(explain("RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 9 ms\n").rank, 2);
  EXPECT_EQ(explain("[rank3]: RuntimeError: DataLoader timed out after 60 seconds\n").rank, 3);
}

TEST(Rank, ThatAloneReportedNoTimeoutIsTheOneThatHung) {
  const RankEvidence waited{0, Ending{.signal = SIGABRT}, 9s, timeout};
  EXPECT_EQ(diagnose({.ranks = {waited, {.rank = 1}}}).rank, 1);
  EXPECT_EQ(diagnose({.ranks = {waited, {.rank = 1}, {.rank = 2}}}).rank, std::nullopt);
}

TEST(Kill, IsNotExplainedByWhatItLeftBehind) {
  const auto* orphan = "ConnectionResetError: [Errno 104] Connection reset by peer\n";
  EXPECT_EQ(diagnose({.ranks = {{0, sigkill, 9s, orphan}}}).cause, Cause::killed);
  const std::string frame = "  File \"/usr/lib/python3.12/multiprocessing/connection.py\", line 395, in _recv\n";
  EXPECT_EQ(explain(frame + orphan, sigkill).cause, Cause::killed);
  EXPECT_EQ(explain(frame + orphan, sigkill).location, "");
}

TEST(Phase, OfAnOldLightningIsValidationWhileBothBarsAdvance) {
  const auto bar = [](const char* name, int done, int total) {
    return fmt::format("{}:  50%|##   | {}/{} [00:03<00:01,  2.56it/s]\n", name, done, total);
  };
  const std::string validating = bar("Epoch 0", 8, 30) + bar("Validating", 1, 3);
  EXPECT_EQ(explain(validating + bar("Epoch 0", 9, 30), sigkill).phase, Phase::eval);
  EXPECT_EQ(explain(validating + bar("Epoch 0", 12, 30), sigkill).phase, Phase::train);
  EXPECT_EQ(explain(validating + bar("Epoch 1", 9, 30), sigkill).phase, Phase::train);
  EXPECT_EQ(explain(validating + bar("Validating", 3, 3) + bar("Epoch 0", 9, 30), sigkill).phase, Phase::train);
  EXPECT_EQ(explain(bar("Sanity Checking", 1, 2) + bar("Epoch 0", 0, 30), sigkill).phase, Phase::train);
}

TEST(Phase, OfYolosFirstStepInAnEpochIsTraining) {
  const auto diagnosis =
      explain(R"(   Class     Images  Instances      Box(P          R      mAP50  mAP50-95): 100% 1/1 11.7it/s
      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size
        2/4         0G      6.568      4.093      4.288         16         64: 0% ---- 0/2  0.4s
)",
              sigkill);
  EXPECT_EQ(std::pair(diagnosis.phase, diagnosis.epoch.value()), std::pair(Phase::train, std::int64_t{2}));
}

TEST(Phase, IsNotStartUpLongAfterTheLastLineThatShowedIt) {
  Evidence evidence{.ranks = {{0, sigkill, 1h, "loading the data\n"}}};
  EXPECT_EQ(diagnose(evidence).phase, Phase::startup);
  evidence.silence = 50min;
  EXPECT_EQ(diagnose(evidence).phase, Phase::unknown);
}

TEST(Position, IsNotReadFromASetting) {
  const auto announced = explain("loading data\nupdate steps per epoch = 33\n", sigkill);
  EXPECT_EQ(announced.epoch, std::nullopt);
  EXPECT_EQ(announced.phase, Phase::startup);
  const auto running = explain("steps per epoch 33, max steps 900, epoch 2, step 40, loss 0.5\n", sigkill);
  EXPECT_EQ(running.epoch, 2);
  EXPECT_EQ(running.step, 40);
}

TEST(Position, IsNotReadFromAConfigFileThatTheTrainerPrints) {
  for (const std::string line :
       {"Overriding: eval_iters = 20", "val_steps = 5  # keep it short", "# train a small model on characters"}) {
    EXPECT_EQ(explain(line + "\nInitializing a new model from scratch\n", sigkill).phase, Phase::startup) << line;
  }
}

}  // namespace
}  // namespace supervise::policies
