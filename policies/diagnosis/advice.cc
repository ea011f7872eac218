#include "policies/diagnosis/advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/diagnosis/device_figures.h"
#include "policies/diagnosis/text/pattern.h"
#include "policies/diagnosis/wording.h"

namespace supervise::policies {
namespace {

/// Advice for a failure of this cause whose message has the pattern.
struct Rule {
  Cause cause;
  Pattern pattern;
  std::string_view advice;
  bool transient = false;
};

// The first rule that fits decides.
const Rule rules[] = {
    {Cause::program_error,
     Pattern(R"(\b40[134] Client Error|HTTP Error 40[134]|GatedRepo|RepositoryNotFound|AccessDenied|NoCredentials)"),
     "The server refused the request, or has no such file. Check its name, and that this machine has a valid token or "
     "credentials for it."},
    {Cause::program_error,
     Pattern(R"(Stale (NFS )?file handle|Transport endpoint is not connected|Remote I/O error|Host is down)"
             R"(|Cannot send after transport endpoint shutdown)"),
     "A mounted file system dropped out, which often passes. Run it again. If it keeps happening, check the mount and "
     "that no other job replaces these files, or copy the data to a local disk.",
     true},
    {Cause::program_error, Pattern(R"(FileNotFoundError: .*\b(hf|s3|gs|gcs|az|abfs|https?)://)"),
     "A remote file could not be opened, which is also how a network or server outage shows. Run it again. If it keeps "
     "happening, check that the file is still there, or download the data first.",
     true},
    {Cause::program_error,
     Pattern(R"(\b(5\d\d Server|(408|429) Client) Error|HTTP (Error|status( code)?:?) (5\d\d|408|429))"
             R"(|Too Many Requests|Bad Gateway|Service ?Unavailable|Gateway Time-?out|\((SlowDown|InternalError)\))"
             R"(|Max retries exceeded|(Read|Connect|Write|Request|FS)Timeout|(Read|Connection|operation) timed out)"
             R"(|(Connection|Connect|ConnectionClosed|ChunkedEncoding|Protocol|ClientPayload|ClientOS|ClientConnector)"
             R"(|ResponseStreaming|SSLEOF)Error([:(]|$)|IncompleteRead|(Remote|Server)Disconnected|socket\.timeout)"
             R"(|Connection (reset|refused|aborted|broken)|name resolution|Name or service not known)"
             R"(|Network is unreachable|No route to host|(couldn't|could not) (connect to|reach)|CAS service error)"),
     "A network or a server failed, which often passes. Run it again. If it keeps happening, check this machine's "
     "connection and proxy, or download the model and data first.",
     true},
    {Cause::program_error, Pattern("Weights only load failed"),
     "The file is probably sound: since PyTorch 2.6, torch.load refuses objects other than tensors and plain values. "
     "If you trust the file, pass weights_only=False, or allow its classes with torch.serialization.add_safe_globals. "
     "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 changes the default for code that you cannot edit."},
    {Cause::program_error, Pattern(R"(device-side assert|thread: \[[\d,]+\] Assertion|CUDA_ERROR_ASSERT)"),
     "A check failed in a GPU kernel, most often for a label or token id that is out of range. Fix the data or the "
     "model's sizes; CUDA_LAUNCH_BLOCKING=1, or the same batch on the CPU, shows the true place."},
    {Cause::program_error, Pattern("no kernel image is available"),
     "The framework or an extension was not built for this GPU. Install a build for its compute capability."},
    {Cause::program_error, Pattern(R"(Missing key in checkpoint|Error\(s\) in loading state_dict)"),
     "The checkpoint does not fit this model. Use the settings and library versions that wrote it, or fix the names of "
     "its keys."},

    {Cause::native_crash,
     Pattern(R"(illegal memory access|illegal instruction was encountered|CUDA_ERROR_(ILLEGAL|MISALIGNED))"
             R"(|cudaError(Illegal|Misaligned)|CUDA error: misaligned|Memory access fault by GPU)"),
     "A GPU kernel faulted, and CUDA reports that late, so any place shown may be wrong. Run with "
     "CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer to find the kernel, and check that extensions were built for "
     "this GPU. If it is always the same GPU, look for Xid errors in dmesg."},
    {Cause::native_crash, Pattern(R"(SIGILL|Illegal instruction|(exit|return) ?code\W+(-4|132)\b)"),
     "Some compiled code uses an instruction that this CPU lacks. Rebuild it on this machine, and clear caches of "
     "extensions that were built on another."},

    {Cause::preempted, Pattern(R"(SIGHUP|Hangup|Received 1 death signal|got signal: 1\b)"),
     "It got SIGHUP, which a terminal or an SSH session sends when it closes. Run it again inside tmux or screen, or "
     "with setsid. nohup is not enough for torchrun, which handles that signal itself."},
    {Cause::preempted, Pattern(R"(SIGINT|KeyboardInterrupt|Received 2 death signal|got signal: 2\b)"),
     "It was interrupted, as by Ctrl-C. Run it again to resume from the last checkpoint."},

    {Cause::hang, Pattern("DataLoader timed out"),
     "A loader worker did not deliver its batch. Look for a sample or a mount that blocks, try fewer loader workers, "
     "or "
     "raise the loader's timeout."},
    {Cause::hang, Pattern("Rendezvous|waiting for clients|initializing process group|SeqNum=1,"),
     "The ranks never all met. Check that each one started, that they agree on the address, port and world size, and "
     "that the network lets them through (NCCL_DEBUG=INFO). If one is only slow to load, raise the timeout."},
    {Cause::hang, Pattern("collective operation timeout|Timeout at NCCL work|Timed out waiting"),
     "A rank that reports a timeout was only waiting. Find the rank that did not arrive, and check that all ranks run "
     "the same collectives in the same order; TORCH_NCCL_TRACE_BUFFER_SIZE turns on NCCL's flight recorder. If one is "
     "only slow, as when it saves or evaluates alone, raise the timeout."},
    {Cause::peer_lost, Pattern("NET/IB|Transport retry count"),
     "An InfiniBand or RoCE transfer failed. If a rank on another node ended first, read its log. If none did, check "
     "the network's links (ibstat) and NCCL_IB_HCA, and run it again."},

    {Cause::bad_checkpoint, Pattern("Can't find a valid checkpoint|No such file|no file named"),
     "A file of the checkpoint is missing: its save was cut short, or it holds only part of the state. Check the path, "
     "or resume from the checkpoint before it."},
    {Cause::hardware, Pattern("Driver/library version mismatch"),
     "The NVIDIA driver was updated while the old one was still loaded. Reboot the node, or run on another."},
    {Cause::hardware, Pattern("Input/output error|I/O error"),
     "A disk or a mount failed. Look at dmesg, and run it again on another node or from other storage."},
    {Cause::device_memory, Pattern("cumem_allocator|KV cache|cache blocks|desired GPU memory utilization"),
     "vLLM could not get its share of the device. If the trainer or another process uses the same GPU, lower "
     "gpu_memory_utilization, or offload the trainer's state while vLLM runs. If vLLM has it alone, raise that setting "
     "or lower max_model_len."},
};

const Rule* rule_for(Cause cause, std::string_view message) {
  const auto* const rule =
      std::ranges::find_if(rules, [&](const Rule& one) { return one.cause == cause && one.pattern.found_in(message); });
  return rule == std::end(rules) ? nullptr : rule;
}

/// How to need less memory in the phase that ran out. `batch_of_one` names that phase's batch if it is already 1, and
/// is otherwise empty.
std::string memory_advice(const Diagnosis& diagnosis, std::string_view batch_of_one) {
  const bool on_device = diagnosis.cause == Cause::device_memory;
  if (diagnosis.memory.leak) {
    return "Memory grew steadily, so a smaller batch would only put this off. Look for tensors kept from step to step, "
           "such as losses that were not detached, and for caches without a bound.";
  }
  if (diagnosis.memory.in_gather && diagnosis.phase != Phase::train) {
    return "It ran out while gathering from all ranks, which no batch size affects. Let each rank keep its own share, "
           "or gather in smaller pieces.";
  }
  switch (diagnosis.phase) {
    case Phase::save:
      return "Saving needs another copy of the state. Save it in shards or piece by piece, or leave more memory free.";
    case Phase::startup:
      return on_device ? "It seems to have run out before the first step. Check that no other process or rank is using "
                         "the device, load checkpoints to the CPU first, or shard the model."
                       : "It seems to have run out before the first step. Run fewer ranks on each node, load the model "
                         "and data lazily, or ask for more RAM.";
    case Phase::eval:
      return fmt::format(
          "{} Evaluate without gradients, and reduce predictions as they come rather than keeping them all.",
          batch_of_one.empty() ? "Lower the evaluation batch size, not the training one."
                               : fmt::format("{} is already 1, so cap the length of samples.", batch_of_one));
    default:
      break;
  }
  if (!batch_of_one.empty()) {
    return fmt::format("{} is already 1, so shorten or drop the longest samples, {}.", batch_of_one,
                       on_device ? "turn on gradient checkpointing, or shard the model"
                                 : "use fewer loader workers or ranks on each node, or ask for more RAM");
  }
  return on_device ? "Lower the batch size and raise gradient accumulation to match, or cap the length of samples."
                   : "Use fewer loader workers, a smaller batch or fewer ranks on each node, or ask for more RAM. If "
                     "one sample can be very large, cap its size.";
}

std::string memory_advice(const Diagnosis& diagnosis, const BatchSizes& sizes) {
  const auto batch = diagnosis.phase == Phase::eval ? sizes.evaluation() : sizes.training();
  return memory_advice(diagnosis, batch == 1 ? "The batch size" : "");
}

std::string device_memory_advice(const Diagnosis& diagnosis, const FailureContext& context) {
  std::string need_less = memory_advice(diagnosis, context.batch_sizes);
  const auto figures = DeviceFigures::read(context.message);
  if (!figures) {
    const bool said = diagnosis.phase == Phase::startup;
    return fmt::format("{}{}", need_less, said ? "" : " Check that no other process is using the device.");
  }
  if (figures->requested > figures->capacity) {
    return fmt::format("One request for {} is more than the whole device, so look for a tensor of the wrong shape. {}",
                       size_in_words(figures->requested), need_less);
  }
  if (figures->is_crowded()) {
    std::string crowded = fmt::format(
        "Another process seems to hold {} of the device's {}. Find it with nvidia-smi and end it, or choose a free GPU "
        "with CUDA_VISIBLE_DEVICES. If it is a rank of this job, give each rank its own device.",
        size_in_words(figures->held_by_others), size_in_words(figures->capacity));
    return figures->is_mostly_taken() ? crowded : fmt::format("{} If it still runs out: {}", crowded, need_less);
  }
  if (figures->is_fragmented()) {
    return fmt::format(
        "PyTorch holds {} in pieces too small for the request, which is fragmentation: set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. If it still runs out: {}",
        size_in_words(figures->unused), need_less);
  }
  return need_less;
}

std::string kill_advice(const Diagnosis& diagnosis, const FailureContext& context) {
  return fmt::format(
      "The usual sender is an out-of-memory killer: look at dmesg, sacct or kubectl describe pod. If it was not one, "
      "run it again. If it was: {}",
      memory_advice(diagnosis, context.batch_sizes));
}

}  // namespace

std::string advise(const Diagnosis& diagnosis, const FailureContext& context) {
  if (diagnosis.kind == FailureKind::unsaved_exit) return "End the trainer with `return worker.finish();`.";
  if (const Rule* rule = rule_for(diagnosis.cause, context.message)) return std::string(rule->advice);
  switch (diagnosis.cause) {
    case Cause::device_memory:
      return device_memory_advice(diagnosis, context);
    case Cause::host_memory:
      return memory_advice(diagnosis, context.batch_sizes);
    case Cause::killed:
      return kill_advice(diagnosis, context);
    case Cause::native_crash:
      return "Run one rank in a debugger to see where it crashes: build C++ with -g and -fsanitize=address, or run "
             "Python with PYTHONFAULTHANDLER=1 and no loader workers. Check that compiled code was built for this "
             "framework, CUDA version and CPU.";
    case Cause::shared_memory:
      return "Enlarge /dev/shm (docker run --shm-size, or an emptyDir with medium: Memory), or use fewer loader "
             "workers.";
    case Cause::file_limit:
      return "Raise the limit with ulimit -n, or use fewer loader workers. Each tensor kept from a loader's batch "
             "holds a descriptor, so clone what you keep.";
    case Cause::hang:
      return "Find the rank that did not arrive, and check that all ranks run the same collectives in the same order. "
             "If one is only slow, raise the timeout.";
    case Cause::peer_lost:
      return "The cause is probably elsewhere: read the log of the rank or node that ended first. If none did, check "
             "the network between the nodes, and run it again.";
    case Cause::port_in_use:
      return "Choose another port (--master-port or MASTER_PORT), or end the earlier run that still holds this one.";
    case Cause::bad_checkpoint:
      return "The file is damaged, or was not written to its end. Resume from the checkpoint before it, or fetch it "
             "again.";
    case Cause::diverged:
      return "Go back to a checkpoint from before the loss stopped being finite. If it happens again, lower the "
             "learning rate, clip gradients, use bf16 rather than fp16, or look for a bad sample.";
    case Cause::preempted:
      return "A scheduler, a time limit or a person ended the job. Run it again to resume from the last checkpoint.";
    case Cause::hardware:
      return "Run it on another node, and report this one: nvidia-smi -q and dmesg show ECC and Xid errors.";
    case Cause::disk_full:
      return "Free some space or raise the quota, keep fewer checkpoints, or write to another disk. Do not resume "
             "from a file that was being written.";
    case Cause::program_error:
      break;
  }
  return "Fix the error in the program, its arguments or its data. A restart alone is unlikely to help.";
}

std::string advise_at_batch_of_one(const Diagnosis& diagnosis, std::string_view batch) {
  std::string advice = diagnosis.advice;
  const std::string general = memory_advice(diagnosis, "");
  if (const std::size_t at = advice.find(general); at != std::string::npos)
    advice.replace(at, general.size(), memory_advice(diagnosis, batch));
  return advice;
}

bool is_transient(Cause cause, const FailureContext& context) {
  if (const Rule* rule = rule_for(cause, context.message)) return rule->transient;
  const auto figures = cause == Cause::device_memory ? DeviceFigures::read(context.message) : std::nullopt;
  return figures && figures->is_mostly_taken();
}

}  // namespace supervise::policies
