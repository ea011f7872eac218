#include "supervisor/worker/failure_snapshots.h"

#include "checkpoint/store/store.h"

namespace supervise::supervisor {

void FailureSnapshots::take(const to_rank::TakeAtFailure& order, const Files& records,
                            const std::filesystem::path& run_dir, const Mailbox& mailbox) {
  const std::int64_t sequence = order.snapshot.id.sequence;
  // The dead rank may have been a little ahead. Neither the GPU nor a stuck thread can be relied on to wake us.
  while (cancelled_ < sequence && recorder_.is_coming(order.snapshot.step))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (cancelled_ >= sequence) return;

  checkpoint::Place place = worker_.place;
  place.rank = order.for_rank.value_or(place.rank);
  std::optional<std::vector<int>> theirs;
  if (order.for_rank) {
    theirs.emplace();
    for (const auto& record : records) theirs->push_back(record->get());
    place.local_ranks = 1;  // The cores of the dead are free.
  }
  from_rank::Taken taken{.sequence = sequence, .for_rank = order.for_rank};
  Files filled;
  try {
    recorder_.with_payload(order.snapshot.step, place, theirs, [&](const checkpoint::Capture& payload) {
      const std::scoped_lock lock(filling_);
      if (!order.slot) return checkpoint::Store(run_dir).write_rank_payload(payload, order.snapshot);
      // This also makes the supervisor let go of the dead rank's old slot, whose memory the new one takes.
      mailbox.send(from_rank::Copying{*order.slot});
      const auto slot = order.for_rank ? std::make_shared<checkpoint::Slot>(payload.slot_bytes())
                                       : slots_.get_unshared(*order.slot, payload.slot_bytes());
      slot->fill(payload, order.snapshot);
      filled.push_back(duplicate(slot->fd()));
    });
  } catch (const std::exception&) {
    taken.problem = current_problem();
    filled.clear();
  }
  mailbox.send(taken, filled);
}

}  // namespace supervise::supervisor
