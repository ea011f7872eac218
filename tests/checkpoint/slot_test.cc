#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "tests/checkpoint/disk_fixture.h"

namespace supervise::checkpoint::testing {
namespace {

class Slots : public ::testing::Test {
 protected:
  static std::unique_ptr<Snapshot> open(std::initializer_list<int> fds, SnapshotId id) {
    std::vector<Descriptor> copies;
    for (const int fd : fds) copies.emplace_back(::dup(fd));
    return open_slots(std::move(copies), id);
  }

  void fill(Slot& into, std::int64_t step, Place place = {}) const {
    into.fill(Capture(place, Model(size, step, place.rank).tracked()), {{1, step}, step, place.ranks});
  }

  const ModelSize size{.trained = 5000};
  std::unique_ptr<Slot> slot = std::make_unique<Slot>(1 << 20);
};

bool maps_a_slot() {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find("supervise-slot") != std::string::npos;
}

TEST_F(Slots, OutliveTheirRankAndAreReadWithoutAMapping) {
  fill(*slot, 1);
  const Descriptor held(::dup(slot->fd()));
  EXPECT_FALSE(freeze_slot(held.get()));
  slot.reset();
  EXPECT_TRUE(freeze_slot(held.get()));
  EXPECT_TRUE(freeze_slot(held.get()));
  const auto snapshot = open({held.get()}, {1, 1});
  EXPECT_TRUE(holds_model(*snapshot, size));
  EXPECT_FALSE(maps_a_slot());
}

TEST_F(Slots, AreAllocatedAtOnce) {
  struct stat status{};
  ASSERT_EQ(::fstat(slot->fd(), &status), 0);
  EXPECT_GE(status.st_blocks * 512, 1 << 20);
}

TEST_F(Slots, CannotBeChangedThroughTheirDescriptor) {
  fill(*slot, 1);
  const Descriptor stray(::open(("/proc/self/fd/" + std::to_string(slot->fd())).c_str(), O_RDWR));
  ASSERT_TRUE(stray);
  EXPECT_EQ(::pwrite(stray.get(), "x", 1, 100), -1);
  EXPECT_EQ(::ftruncate(stray.get(), 0), -1);
  EXPECT_EQ(::fallocate(stray.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
  EXPECT_EQ(::mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, stray.get(), 0), MAP_FAILED);
  EXPECT_TRUE(holds_model(*open({slot->fd()}, {1, 1}), size));
}

TEST_F(Slots, AreNotInheritedByAForkedChild) {
  const int fd = slot->fd();
  ASSERT_TRUE(maps_a_slot());
  const pid_t child = ::fork();
  if (child == 0) {
    const bool inherited = ::fcntl(fd, F_GETFD) != -1 || maps_a_slot();
    slot.reset();
    ::_exit(inherited ? 1 : 0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  fill(*slot, 1);
  EXPECT_TRUE(holds_model(*open({fd}, {1, 1}), size));
}

TEST_F(Slots, AreInvalidAfterARankDiesMidCopy) {
  constexpr std::int64_t page = 4096;
  auto* memory = static_cast<char*>(::mmap(nullptr, 32 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(::mprotect(memory + 16 * page, page, PROT_NONE), 0);
  const auto save = [&](StateWriter& out) { out.tensor("x", {memory, DType::uint8, {32 * page}}, Scope::replicated); };
  int told[2];
  ASSERT_EQ(::pipe(told), 0);
  const Descriptor from_child(told[0]);
  const Descriptor to_parent(told[1]);
  const pid_t child = ::fork();
  if (child == 0) {
    Slot own(1 << 20);
    fill(own, 1);
    const int fd = own.fd();
    std::signal(SIGSEGV, [](int) { ::raise(SIGSTOP); });
    if (::write(to_parent.get(), &fd, sizeof fd) > 0) own.fill(Capture({}, {{"x", {save, {}}}}), {{1, 2}, 2, 1});
    ::_exit(1);
  }
  int status = 0;
  ::waitpid(child, &status, WUNTRACED);
  ASSERT_TRUE(WIFSTOPPED(status));
  int fd = -1;
  EXPECT_GT(::read(from_child.get(), &fd, sizeof fd), 0);
  const Descriptor held(::open(("/proc/" + std::to_string(child) + "/fd/" + std::to_string(fd)).c_str(), O_RDWR));
  ::kill(child, SIGKILL);
  ::waitpid(child, &status, 0);
  ::munmap(memory, 32 * page);
  EXPECT_TRUE(freeze_slot(held.get()));
  for (const std::int64_t sequence : {1, 2}) {
    EXPECT_THAT([&] { open({held.get()}, {1, sequence}); }, ThrowsMessage<Damaged>(HasSubstr("no complete snapshot")));
  }
}

TEST_F(Slots, MustAllHoldTheSnapshotAskedForInRankOrder) {
  EXPECT_THROW(open({slot->fd()}, {}), Damaged);
  Slot second(1 << 20);
  fill(*slot, 2, {0, 2});
  fill(second, 1, {1, 2});
  EXPECT_THAT([&] { open({slot->fd(), second.fd()}, {1, 2}); },
              ThrowsMessage<Damaged>(HasSubstr("the snapshot of rank 1 has been replaced by another")));
  fill(second, 2, {1, 2});
  EXPECT_THROW(open({second.fd(), slot->fd()}, {1, 2}), Damaged);
  EXPECT_THROW(open({slot->fd()}, {1, 2}), Damaged);
  EXPECT_TRUE(holds_model(*open({slot->fd(), second.fd()}, {1, 2}), size));
}

TEST_F(Slots, ThatAreRefilledWhileReadAreNeitherCommittedNorLoaded) {
  fill(*slot, 1);
  const auto snapshot = open({slot->fd()}, {1, 1});
  fill(*slot, 2);
  FaultyFileSystem disk;
  EXPECT_THROW(Store("/run", disk).write_snapshot(*snapshot), Damaged);
  EXPECT_THAT(disk.files(), IsEmpty());
  EXPECT_THROW(holds_model(*snapshot, size), Damaged);
}

TEST_F(Slots, KeepTheirSnapshotWhenTheNextDoesNotFit) {
  fill(*slot, 1);
  EXPECT_THROW(slot->fill(Capture({}, Model({.trained = 200'000}, 2).tracked()), {{1, 2}, 2, 1}), std::length_error);
  EXPECT_TRUE(holds_model(*open({slot->fd()}, {1, 1}), size));
}

TEST_F(Slots, AreFilledBySeveralThreadsWhenLarge) {
  const ModelSize large{.frozen = 3'000'001, .trained = 1'500'003};
  EXPECT_TRUE(holds_model(*stage({Model(large, 1).tracked()}, {1, 1}, 1), large));
}

}  // namespace
}  // namespace supervise::checkpoint::testing
