#include "checkpoint/slot/step_record.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "checkpoint/cuda/side_stream.h"
#include "checkpoint/io/posix.h"

namespace supervise::checkpoint {
namespace {

// A state this small is copied whole, so that its step can be saved even after the next update.
constexpr std::uint64_t small_state_bytes = 2 << 20;
// Copying a tensor this small takes no longer than sampling it.
constexpr std::uint64_t small_tensor_bytes = 256;
constexpr std::size_t max_sampled_on_host = 32;
constexpr std::size_t max_sampled_on_device = 8;
constexpr std::size_t device_sample_bytes = 256;
// The record's slot holds the samples from the GPU, and any copies of shards, as one more tracked state. No trainer's
// name can be this long.
const std::string& samples_name() {
  static const std::string name(256, '.');
  return name;
}

std::string name_of_shard(std::ptrdiff_t entry) { return "shard " + std::to_string(entry); }

Strided memory_of(const TensorView& view) { return {view.data, {view.dtype, view.shape}, view.strides, view.cuda}; }

std::uint64_t shorten(const Hash& hash) { return std::bit_cast<std::array<std::uint64_t, 2>>(hash)[0]; }

std::uint64_t hash_all(const Strided& memory, std::uint64_t bytes) {
  if (memory.plain()) return shorten(hash_of({memory.data(), bytes}));
  std::vector<std::byte> piece(std::min<std::uint64_t>(bytes, 1 << 20));
  std::uint64_t total = 0;
  for (std::uint64_t at = 0; at < bytes; at += piece.size()) {
    const std::span part(piece.data(), std::min<std::uint64_t>(piece.size(), bytes - at));
    memory.gather(at, part);
    total = std::rotl(total, 1) ^ shorten(hash_of(part));
  }
  return total;
}

void write_as_kind(StateWriter& out, const std::string& name, Kind kind, TensorView view, Scope scope, Values values) {
  if (kind == Kind::tensor) return out.tensor(name, std::move(view), scope, values);
  const auto* data = static_cast<const char*>(view.data);
  if (kind == Kind::bytes) return out.bytes(name, {data, static_cast<std::size_t>(view.shape.at(0))}, scope);
  std::int64_t word = 0;
  std::memcpy(&word, data, sizeof word);
  kind == Kind::integer ? out.integer(name, word, scope) : out.real(name, std::bit_cast<double>(word), scope);
}

}  // namespace

class StepRecord::Recorder final : public ValueWriter {
 public:
  explicit Recorder(StepRecord& record) : record_(record) {}

  void tensor_on_demand(std::string_view name, const TensorInfo& info, const std::function<TensorView()>& fetch,
                        Scope scope, Values values) override {
    add(name, Kind::tensor, {nullptr, info.dtype, info.shape}, scope, values);
    record_.entries_.back().fetch = fetch;
  }

  void shard(std::string_view name, TensorView view, const Shard& shard, Values values) override {
    add(name, Kind::tensor, std::move(view), Scope::resizable, values);
    record_.entries_.back().shard = shard;
    record_.serves_others_ = false;
  }

 private:
  void add(std::string_view name, Kind kind, TensorView view, Scope scope, Values values) override {
    const std::uint64_t bytes = byte_count({view.dtype, view.shape}).value_or(0);
    record_.entries_.push_back(
        {record_.names_.size() - 1, std::string(name), kind, scope, values, std::move(view), {}, bytes});
  }

  StepRecord& record_;
};

/// The values in a record's slot, read into this process.
class StepRecord::Copy {
 public:
  Copy(int slot, const SnapshotInfo& info) {
    const auto payload = open_rank_payload(Descriptor(::dup(slot)), info);
    catalog = payload->catalog();
    for (const Value& value : catalog.values) {
      std::vector<std::byte>& bytes = bytes_.emplace_back(value.tied ? 0 : value.bytes);
      if (!bytes.empty()) payload->read({value.position, 0, 0, bytes.size()}, bytes);
      positions_[{value.tracked, value.name}] = value.position;
    }
    payload->check_not_overwritten();
  }

  [[nodiscard]] Bytes bytes(const Value& value) const { return bytes_[value.tied.value_or(value.position)]; }
  [[nodiscard]] const Value& find(std::size_t tracked, const std::string& name) const {
    return catalog.values[positions_.at({tracked, name})];
  }
  void write(StateWriter& out, const Value& value) const {
    write_as_kind(out, value.name, value.kind, {bytes(value).data(), value.info.dtype, value.info.shape}, value.scope,
                  value.values);
  }

  Catalog catalog;

 private:
  std::vector<std::vector<std::byte>> bytes_;
  std::map<std::pair<std::size_t, std::string>, std::size_t> positions_;
};

std::unique_ptr<StepRecord> StepRecord::make(const std::vector<Tracked>& tracked, std::int64_t step,
                                             const Limits& limits) {
  std::unique_ptr<StepRecord> record(new StepRecord(step));
  Recorder recorder(*record);
  for (const auto& [name, state] : tracked) {
    record->names_.push_back(name);
    state.save(recorder);
  }
  if (!record->choose_what_to_copy(limits)) return nullptr;
  for (Entry& entry : record->entries_) {
    if (entry.fetch) entry.view = std::exchange(entry.fetch, nullptr)();
    const std::optional<CudaMemory>& where = entry.view.cuda;
    if (!record->cuda_) record->cuda_ = where;
    // One stream has to tell when the copies are done and when the update begins.
    if (where && (where->device != record->cuda_->device || where->stream != record->cuda_->stream)) return nullptr;
  }
  if (record->points_to_device() && cuda::SideStream::of(record->cuda_->device) == nullptr) return nullptr;
  record->sample_host_tensors();
  return record;
}

bool StepRecord::choose_what_to_copy(const Limits& limits) {
  const auto copied_bytes = [this] {
    std::uint64_t total = 0;
    for (const Entry& entry : entries_) total += entry.pointed_to ? 0 : entry.bytes;
    return total;
  };
  const auto point_to = [&](bool replicated) {
    for (Entry& entry : entries_) {
      // Memory with no owner may be gone before it is read.
      const bool suits = entry.kind == Kind::tensor && entry.view.owner && limits.may_point &&
                         entry.bytes > (entry.view.cuda ? 0 : small_tensor_bytes) &&
                         (entry.scope == Scope::replicated) == replicated;
      if (!suits || (!limits.changing.empty() && limits.changing.contains(label(entry)))) continue;
      entry.pointed_to = true;
      serves_others_ &= replicated;
    }
  };
  const auto on_device = [](const Entry& entry) { return entry.view.cuda.has_value(); };
  if (copied_bytes() > small_state_bytes || std::ranges::any_of(entries_, on_device)) point_to(true);
  if (copied_bytes() > limits.max_copied_bytes) point_to(false);
  return copied_bytes() <= limits.max_copied_bytes;
}

bool StepRecord::points_to_host() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.pointed_to && !entry.view.cuda; });
}

bool StepRecord::points_to_device() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.pointed_to && entry.view.cuda; });
}

void StepRecord::sample_host_tensors() {
  const auto on_host = [](const Entry& entry) { return entry.pointed_to && !entry.view.cuda; };
  const auto spacing = static_cast<std::size_t>(std::ranges::count_if(entries_, on_host)) / max_sampled_on_host + 1;
  for (std::size_t seen = 0; Entry& entry : entries_) {
    if (on_host(entry) && seen++ % spacing == 0)
      entry.fingerprint = shorten(hash_of_samples(memory_of(entry.view), entry.view.dtype, entry.bytes));
  }
}

std::vector<Bytes> StepRecord::device_samples() const {
  const auto suits = [](const Entry& entry) {
    return entry.pointed_to && entry.view.cuda && entry.bytes >= 2 * device_sample_bytes;
  };
  const auto spacing = static_cast<std::size_t>(std::ranges::count_if(entries_, suits)) / max_sampled_on_device + 1;
  std::vector<Bytes> samples;
  for (std::size_t seen = 0; const Entry& entry : entries_) {
    if (suits(entry) && seen++ % spacing == 0)
      samples.emplace_back(static_cast<const std::byte*>(entry.view.data) + entry.bytes / 2, device_sample_bytes);
  }
  return samples;
}

// The slot is no snapshot, so its id is free to tell whether another rank can use it.
SnapshotInfo StepRecord::info(bool serves_others) const { return {{0, serves_others ? 1 : 0}, step_, 1}; }

StepRecord::Owners StepRecord::copy_into(const std::function<Slot&(std::uint64_t)>& get_slot) {
  std::vector<Tracked> copied;
  auto next = entries_.begin();
  for (std::size_t index = 0; index < names_.size(); ++index) {
    const auto save = [&, index](StateWriter& out) {
      for (; next != entries_.end() && next->tracked == index; ++next) {
        if (!next->pointed_to && !next->shard)
          write_as_kind(out, next->name, next->kind, next->view, next->scope, next->values);
      }
    };
    copied.push_back({names_[index], {save, {}}});
  }
  const auto save_samples = [this](StateWriter& out) {
    for (int index = 0; const Bytes sample : device_samples()) {
      out.tensor(std::to_string(index++), {sample.data(), DType::uint8, {std::ssize(sample)}, {}, {}, cuda_},
                 Scope::per_rank, Values::any);
    }
    for (const Entry& entry : entries_) {
      if (entry.shard && !entry.pointed_to)
        out.tensor(name_of_shard(&entry - entries_.data()), entry.view, Scope::per_rank, Values::any);
    }
  };
  copied.push_back({samples_name(), {save_samples, {}}});
  const Capture capture({}, copied);
  get_slot(capture.slot_bytes()).queue_fill(capture, info(serves_others_));

  Owners owners;
  for (Entry& entry : entries_) {
    auto owner = std::move(entry.view.owner);
    if (entry.pointed_to && (owners.empty() || owners.back() != owner)) owners.push_back(std::move(owner));
  }
  return owners;
}

std::vector<std::optional<std::uint64_t>> StepRecord::full_fingerprints(void* stream) const {
  std::vector<std::optional<std::uint64_t>> fingerprints(entries_.size());
  std::vector<std::size_t> on_device;
  std::vector<Bytes> ranges;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (!entry.pointed_to) continue;
    const auto* data = static_cast<const std::byte*>(entry.view.data);
    if (!entry.view.cuda) {
      fingerprints[i] = hash_all(memory_of(entry.view), entry.bytes);
    } else if (cuda::address_of(data) % 4 == 0 && ranges.size() < cuda::SideStream::max_checksums) {
      on_device.push_back(i);
      ranges.emplace_back(data, entry.bytes);
    }
  }
  if (ranges.empty()) return fingerprints;
  const std::vector<std::uint64_t> sums = cuda::SideStream::of(cuda_->device)->checksums(ranges, stream);
  for (std::size_t i = 0; i < sums.size(); ++i) fingerprints[on_device[i]] = sums[i];
  return fingerprints;
}

void StepRecord::fingerprint_in_full() {
  const auto fingerprints = full_fingerprints(cuda_ ? cuda_->stream : nullptr);
  for (std::size_t i = 0; i < entries_.size(); ++i) entries_[i].fingerprint = fingerprints[i];
  in_full_ = true;
}

std::vector<std::string> StepRecord::changed() const {
  const auto now = full_fingerprints(cuda_ ? cuda_->stream : nullptr);
  std::vector<std::string> labels;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (now[i] != entries_[i].fingerprint) labels.push_back(label(entries_[i]));
  }
  return labels;
}

void StepRecord::require_unchanged(const Copy& own) const {
  const cuda::SideStream* side = points_to_device() ? cuda::SideStream::of(cuda_->device) : nullptr;
  const auto in_full = in_full_ ? full_fingerprints(side != nullptr ? side->handle() : nullptr)
                                : std::vector<std::optional<std::uint64_t>>();
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (!entry.fingerprint) continue;
    const auto now =
        in_full_ ? in_full[i] : shorten(hash_of_samples(memory_of(entry.view), entry.view.dtype, entry.bytes));
    if (now != entry.fingerprint) throw Damaged(label(entry) + " has changed since the step");
  }
  if (side == nullptr) return;
  std::array<std::byte, device_sample_bytes> now{};
  for (int index = 0; const Bytes sample : device_samples()) {
    side->to_host(sample, now.data());
    if (!std::ranges::equal(now, own.bytes(own.find(names_.size(), std::to_string(index++)))))
      throw Damaged("a tensor on the GPU has changed since the step");
  }
}

/// All replicated values are this rank's, and the others are `of_rank`'s. Where both have a value, it keeps its place.
void StepRecord::write_merged(StateWriter& out, std::size_t tracked, const Copy& own, const Copy& of_rank) const {
  const auto first = std::ranges::lower_bound(entries_, tracked, {}, &Entry::tracked);
  const auto last = std::ranges::upper_bound(entries_, tracked, {}, &Entry::tracked);
  auto next = first;
  const auto write_ours_before = [&](auto end) {
    for (; next < end; ++next) {
      if (next->pointed_to && (next->scope == Scope::replicated || &own == &of_rank)) {
        TensorView view = next->view;
        if (view.cuda) view.cuda->stream = cuda::SideStream::of(view.cuda->device)->handle();
        next->shard ? out.shard(next->name, std::move(view), *next->shard, next->values)
                    : out.tensor(next->name, std::move(view), next->scope, next->values);
      } else if (next->shard) {
        const Bytes copy = own.bytes(own.find(names_.size(), name_of_shard(next - entries_.begin())));
        out.shard(next->name, {copy.data(), next->view.dtype, next->view.shape}, *next->shard, next->values);
      } else if (next->scope == Scope::replicated) {
        own.write(out, own.find(tracked, next->name));
      }
    }
  };
  for (const Value& value : of_rank.catalog.values) {
    if (value.tracked != tracked || value.replicated()) continue;
    if (const auto same = std::ranges::find(next, last, value.name, &Entry::name); same != last)
      write_ours_before(same);
    of_rank.write(out, value);
  }
  write_ours_before(last);
}

void StepRecord::with_payload(Place place, int own, const std::optional<std::vector<int>>& theirs,
                              const std::function<void(const Capture&)>& use) const {
  const Copy ours(own, info(serves_others_));
  std::optional<Copy> of_other;
  for (const int slot : theirs.value_or(std::vector<int>())) {
    try {
      if (!of_other) of_other.emplace(slot, info(true));
    } catch (const Damaged&) {  // NOLINT(bugprone-empty-catch): it holds another step.
    }
  }
  const bool sharded = std::ranges::any_of(entries_, [](const Entry& entry) { return entry.shard.has_value(); });
  if (theirs && (sharded || !of_other || of_other->catalog.tracked != ours.catalog.tracked))
    throw Damaged("the state that was that rank's own has died with it");

  std::vector<Tracked> merged;
  for (std::size_t index = 0; index < names_.size(); ++index) {
    const auto save = [&, index](StateWriter& out) { write_merged(out, index, ours, of_other ? *of_other : ours); };
    merged.push_back({names_[index], {save, {}}});
  }
  // Using the payload overwrites an older snapshot, which would be a pity if it were in vain.
  if (!in_full_) require_unchanged(ours);
  use(Capture(place, merged));
  require_unchanged(ours);
}

}  // namespace supervise::checkpoint
