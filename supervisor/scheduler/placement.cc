#include "supervisor/scheduler/placement.h"

namespace supervise::supervisor {

Options placed(Options options) {
  constexpr int torchrun_port = 29500;
  Cluster& cluster = options.cluster;
  cluster.nodes = cluster.nodes.value_or(1);
  if (cluster.nodes == 1) return options;
  if (cluster.master_addr.empty()) cluster.master_addr = "127.0.0.1";
  cluster.master_port = cluster.master_port.value_or(torchrun_port);
  return options;
}

}  // namespace supervise::supervisor
