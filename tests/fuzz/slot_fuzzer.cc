// The input is the table of rank 1's slot, or else the whole slot, beside a sound slot of rank 0.
#include <sys/mman.h>

#include <cstring>

#include "checkpoint/io/posix.h"
#include "checkpoint/slot/layout.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/snapshots.h"

namespace supervise::fuzzing {
namespace {

using namespace checkpoint;

constexpr SnapshotInfo info{{1, 1}, 1, 2};

std::string filled_slot(int rank) {
  testing::Model model(model_size, info.step, rank, info.ranks);
  const Capture capture({rank, info.ranks}, model.tracked());
  Slot slot(capture.slot_bytes());
  slot.fill(capture, info);
  std::string bytes(slot.capacity(), '\0');
  read_at(slot.fd(), 0, std::as_writable_bytes(std::span(bytes)), "the slot");
  return bytes;
}

slot_layout::Header header_of(const std::string& slot) {
  slot_layout::Header header;
  std::memcpy(&header, slot.data(), sizeof header);
  return header;
}

std::string with_table(const std::string& slot, const std::string& table) {
  auto header = header_of(slot);
  header.table_size = table.size();
  std::string changed = slot.substr(0, header.table_offset) + table;
  std::memcpy(changed.data(), &header, sizeof header);
  return changed;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string slot = filled_slot(1);
  return {slot, unsealed(slot.substr(header_of(slot).table_offset, header_of(slot).table_size))};
}

void fuzz(std::string_view input) {
  static const std::string first = filled_slot(0);
  static const std::string second = filled_slot(1);
  std::vector<Descriptor> slots;
  for (const std::string& bytes :
       {first, input.starts_with(slot_layout::magic) ? with_table(second, sealed(input)) : std::string(input)}) {
    const int fd = slots.emplace_back(::memfd_create("fuzz", 0)).get();
    require(::write(fd, bytes.data(), bytes.size()) == std::ssize(bytes));
  }
  may_refuse([&] { use(*open_slots(std::move(slots), info.id)); });
}

}  // namespace supervise::fuzzing
