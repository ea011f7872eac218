// Writes four checkpoints of the sample: a full and an incremental one, each from slots and from shares.
// Then it exports the last to each further path.
#include <iostream>

#include "checkpoint/export/export.h"
#include "tests/checkpoint/model.h"
#include "tests/checkpoint/sample.h"

int main(int argc, char** argv) {
  using namespace supervise::checkpoint;
  if (argc < 2) {
    std::cerr << "usage: checkpoint_sample RUN_DIR [EXPORT...]\n";
    return 2;
  }
  Store store(argv[1]);
  for (std::int64_t step = 1; step <= 4; ++step) {
    const SnapshotInfo info{{1, step}, step, 2};
    const testing::Sample first(step, 0);
    const testing::Sample second(step, 1);
    if (step % 2 == 1) {
      store.write_snapshot(*testing::stage({first.tracked(), second.tracked()}, info.id, step));
    } else {
      store.write_rank_payload(Capture({0, 2}, first.tracked()), info);
      store.write_rank_payload(Capture({1, 2}, second.tracked()), info);
    }
    store.commit(info);
  }
  for (int i = 2; i < argc; ++i) export_snapshot(*store.open({1, 4}), argv[i]);
}
