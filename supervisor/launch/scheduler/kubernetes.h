#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace supervise::supervisor {

/// This pod's number in an Indexed Job. Throws Error.
std::optional<int> completion_index();

/// Whether this is a pod whose variables place it in a distributed job, as those of Kubeflow's operators do.
bool is_kubeflow_pod();

/// What a PyTorchJob with a Master tells each pod, for `init_process_group()` to read.
struct PyTorchJobPod {
  int rank = 0;
  int world_size = 1;
  std::string master_addr;
  int master_port = 0;
};
/// Empty outside such a pod, and in a rank that a launcher has started there. Throws Error.
std::optional<PyTorchJobPod> pytorch_job_pod();

/// The kernel drops a signal that PID 1 has no handler for. Until the event loop has its own, these exit at once.
void heed_signals_as_init();

/// Whether this process speaks for a Kubernetes container.
bool has_termination_log();
/// Leaves the text that `kubectl describe pod` shows, if has_termination_log().
void write_termination_message(std::string_view text);

}  // namespace supervise::supervisor
