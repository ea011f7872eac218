#include <fmt/core.h>

#include "checkpoint/codec/wire.h"
#include "checkpoint/io/posix.h"
#include "checkpoint/slot/layout.h"
#include "checkpoint/slot/slot.h"

namespace supervise::checkpoint {
namespace {

class LocalSlot final : public SlotBytes {
 public:
  explicit LocalSlot(Descriptor fd) : fd_(std::move(fd)) {}

  [[nodiscard]] std::uint64_t size() const override { return size_of_file(fd_.get(), "a snapshot in memory"); }
  [[nodiscard]] std::size_t read(std::uint64_t offset, std::span<std::byte> into) const override {
    return read_at(fd_.get(), offset, into, "a snapshot in memory");
  }

 private:
  Descriptor fd_;
};

/// Reads one slot, without mapping it.
class SlotReader {
 public:
  SlotReader(std::unique_ptr<SlotBytes> bytes, std::string name)
      : bytes_(std::move(bytes)), name_(std::move(name)), header_(read_header()) {}

  struct Table {
    SnapshotInfo info;
    RankCatalog rank_catalog;
    std::vector<std::uint64_t> offsets;  ///< Where each value starts, or 0 if this slot does not hold its bytes.
  };

  [[nodiscard]] Table read_table() const {
    const std::uint64_t size = bytes_->size();
    require(header_.fill != 0 && header_.table_offset <= size && header_.table_size <= size - header_.table_offset,
            "holds no complete snapshot");
    std::string bytes(header_.table_size, '\0');
    read(header_.table_offset, std::as_writable_bytes(std::span(bytes)));

    WireReader in(bytes, slot_layout::magic, name_);
    Table table{read_info(in), {}, {}};
    table.rank_catalog = read_rank_catalog(in, table.info.ranks);
    std::uint64_t offset = slot_layout::first_value;
    for (const Value& value : table.rank_catalog.catalog.values) {
      const std::uint64_t room = slot_layout::room_for(value, table.rank_catalog.rank);
      table.offsets.push_back(room > 0 ? offset : 0);
      offset += room;
      require(offset <= header_.table_offset, "is cut short");
    }
    return table;
  }

  void read(std::uint64_t offset, std::span<std::byte> into) const {
    require(bytes_->read(offset, into) == into.size(), "is cut short");
  }

  void check_not_overwritten() const {
    require(read_header().fill == header_.fill, "was overwritten while it was read");
  }

  void require(bool holds, std::string_view problem) const {
    if (!holds) throw Damaged(fmt::format("{} {}", name_, problem));
  }

 private:
  [[nodiscard]] slot_layout::Header read_header() const {
    slot_layout::Header header;
    read(0, std::as_writable_bytes(std::span(&header, 1)));
    return header;
  }

  std::unique_ptr<SlotBytes> bytes_;
  std::string name_;
  slot_layout::Header header_;
};

class SlotPayload final : public RankPayload {
 public:
  SlotPayload(Descriptor fd, const SnapshotInfo& info)
      : slot_(local_slot(std::move(fd)), "a snapshot in memory"), table_(slot_.read_table()) {
    slot_.require(table_.info == info, "has been replaced by another");
  }

  [[nodiscard]] const RankCatalog& rank_catalog() const override { return table_.rank_catalog; }
  void read(const Part& part, std::span<std::byte> into) const override {
    slot_.read(table_.offsets[part.value] + part.offset, into);
  }
  void check_not_overwritten() const override { slot_.check_not_overwritten(); }

 private:
  SlotReader slot_;
  SlotReader::Table table_;
};

class SlotSnapshot final : public Snapshot {
 public:
  SlotSnapshot(std::vector<std::unique_ptr<SlotBytes>> slots, SnapshotId id) {
    if (slots.empty()) throw Damaged("the snapshot has no ranks");
    info_ = {id, 0, static_cast<int>(slots.size())};
    CatalogMerger merger;
    for (std::unique_ptr<SlotBytes>& bytes : slots) {
      slots_.emplace_back(std::move(bytes), fmt::format("the snapshot of rank {}", slots_.size()));
      add_rank(merger);
    }
    catalog_ = std::move(merger.catalog());
    shards_ = index_shards(catalog_);
  }

  [[nodiscard]] const SnapshotInfo& info() const override { return info_; }
  [[nodiscard]] const Catalog& catalog() const override { return catalog_; }
  [[nodiscard]] const ShardIndex& shards() const override { return shards_; }

  void read(const Part& part, std::span<std::byte> into) const override {
    slots_[static_cast<std::size_t>(catalog_.values[part.value].rank)].read(offsets_[part.value] + part.offset, into);
  }

  void check_not_overwritten() const override {
    for (const SlotReader& slot : slots_) slot.check_not_overwritten();
  }

 private:
  void add_rank(CatalogMerger& merger) {
    const SlotReader& slot = slots_.back();
    const int rank = static_cast<int>(slots_.size()) - 1;
    SlotReader::Table table = slot.read_table();
    if (rank == 0) info_.step = table.info.step;
    slot.require(table.info == info_, "has been replaced by another");
    slot.require(table.rank_catalog.rank == rank, "holds another rank's share");

    const auto places = merger.add(std::move(table.rank_catalog));
    offsets_.resize(merger.catalog().values.size());
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (table.offsets[i] != 0) offsets_[places[i]] = table.offsets[i];
    }
  }

  SnapshotInfo info_;
  Catalog catalog_;
  ShardIndex shards_;
  std::vector<SlotReader> slots_;
  std::vector<std::uint64_t> offsets_;  ///< Where each value starts in the slot of its rank.
};

}  // namespace

std::unique_ptr<SlotBytes> local_slot(Descriptor slot) { return std::make_unique<LocalSlot>(std::move(slot)); }

std::unique_ptr<Snapshot> open_slots(std::vector<std::unique_ptr<SlotBytes>> slots, SnapshotId id) {
  return std::make_unique<SlotSnapshot>(std::move(slots), id);
}

std::unique_ptr<Snapshot> open_slots(std::vector<Descriptor> slots, SnapshotId id) {
  std::vector<std::unique_ptr<SlotBytes>> local(slots.size());
  for (std::size_t rank = 0; rank < slots.size(); ++rank) local[rank] = local_slot(std::move(slots[rank]));
  return open_slots(std::move(local), id);
}

std::unique_ptr<RankPayload> open_rank_payload(Descriptor slot, const SnapshotInfo& info) {
  return std::make_unique<SlotPayload>(std::move(slot), info);
}

}  // namespace supervise::checkpoint
