#include "tests/checkpoint/model.h"

#include <fcntl.h>

namespace supervise::checkpoint::testing {

namespace {

constexpr std::int64_t columns = 4;

}  // namespace

std::vector<float> noise(std::size_t count, std::uint64_t seed) {
  std::uint64_t state = (seed + 1) * 0xd134'2543'de82'ef95;
  std::vector<float> values(count);
  for (float& value : values) {
    std::int64_t sum = 0;
    for (int i = 0; i < 4; ++i) {
      state = state * 6364136223846793005 + 1442695040888963407;
      sum += static_cast<std::int32_t>(state >> 32);
    }
    value = static_cast<float>(sum) * 0x1p-37F;
  }
  return values;
}

Model::Model(ModelSize size, std::int64_t at_step, int rank, int ranks)
    : frozen(noise(size.frozen, 1)),
      weights(noise(size.trained, 2)),
      moments(noise(size.trained, 10 + static_cast<std::uint64_t>(at_step))),
      generator("rank " + std::to_string(rank) + " at step " + std::to_string(at_step)),
      step(at_step),
      first_row(size.sharded_rows * rank / ranks),
      all_rows(size.sharded_rows) {
  const auto all = noise(static_cast<std::size_t>(all_rows * columns), 100 + static_cast<std::uint64_t>(at_step));
  rows.assign(all.begin() + first_row * columns, all.begin() + all_rows * (rank + 1) / ranks * columns);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] += moments[i] * 0x1p-10F;
}

std::vector<Tracked> Model::tracked() {
  const auto tensors = std::vector{std::pair{"frozen", &frozen}, {"weights", &weights}, {"moments", &moments}};
  const Shard shard{{all_rows, columns}, {first_row, 0}};
  const Extents shape{std::ssize(rows) / columns, columns};
  const auto save = [=, this](StateWriter& out) {
    for (const auto& [name, values] : tensors) {
      out.tensor(name, {values->data(), DType::float32, {std::ssize(*values)}}, Scope::replicated);
    }
    out.bytes("generator", generator, Scope::resizable);
    out.integer("step", step, Scope::replicated);
    if (all_rows > 0) out.shard("rows", {rows.data(), DType::float32, shape}, shard);
  };
  const auto load = [=, this](StateReader& in) {
    for (const auto& [name, values] : tensors) {
      values->resize(static_cast<std::size_t>(in.describe(name).shape.at(0)));
      in.tensor(name, {values->data(), DType::float32, {std::ssize(*values)}});
    }
    generator = in.bytes("generator");
    step = in.integer("step");
    if (all_rows > 0) in.shard("rows", {rows.data(), DType::float32, shape}, shard);
  };
  return {{"model", {save, load}}};
}

std::unique_ptr<Snapshot> stage(const std::vector<std::vector<Tracked>>& ranks, SnapshotId id, std::int64_t step) {
  const SnapshotInfo info{id, step, static_cast<int>(ranks.size())};
  std::vector<Descriptor> slots;
  for (const auto& tracked : ranks) {
    const Capture capture({static_cast<int>(slots.size()), info.ranks}, tracked);
    Slot slot(capture.slot_bytes());
    slot.fill(capture, info);
    slots.emplace_back(::fcntl(slot.fd(), F_DUPFD_CLOEXEC, 0));
  }
  return open_slots(std::move(slots), id);
}

void write_model(Store& store, ModelSize size, const SnapshotInfo& info, Route route) {
  std::vector<Model> models(static_cast<std::size_t>(info.ranks));
  std::vector<std::vector<Tracked>> tracked;
  for (Model& model : models) {
    const int rank = static_cast<int>(tracked.size());
    model = Model(size, info.step, rank, info.ranks);
    tracked.push_back(model.tracked());
    if (route != Route::whole) store.write_rank_payload(Capture({rank, info.ranks}, tracked.back()), info);
  }
  if (route == Route::whole) store.write_snapshot(*stage(tracked, info.id, info.step));
}

Checkpoint commit_model(Store& store, ModelSize size, std::int64_t step, int ranks, Route route) {
  const SnapshotInfo info{{1, step}, step, ranks};
  write_model(store, size, info, route);
  return store.commit(info);
}

bool holds_model(Snapshot& snapshot, ModelSize size) {
  for (int rank = 0; rank < snapshot.info().ranks; ++rank) {
    // Another step's values must all be replaced, but tell it which rows are its own.
    Model loaded({.trained = 0, .sharded_rows = size.sharded_rows}, snapshot.info().step + 1, rank,
                 snapshot.info().ranks);
    load(snapshot, {rank, snapshot.info().ranks}, loaded.tracked());
    if (loaded != Model(size, snapshot.info().step, rank, snapshot.info().ranks)) return false;
  }
  return true;
}

std::vector<std::int64_t> steps_in(const Store& store) {
  std::vector<std::int64_t> steps;
  for (const SnapshotId id : store.ids()) steps.push_back(store.describe(id).info.step);
  return steps;
}

}  // namespace supervise::checkpoint::testing
