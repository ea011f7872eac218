// This program is linked with a zstd whose encoder can be told to go wrong.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/checkpoint/model.h"

namespace {

bool encoder_is_faulty = false;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
std::size_t __real_ZSTD_compress2(void*, void*, std::size_t, const void*, std::size_t);

/// It makes a valid frame, but of other bytes.
std::size_t __wrap_ZSTD_compress2(void* context, void* out, std::size_t room, const void* in, std::size_t size) {
  std::string bytes(static_cast<const char*>(in), size);
  if (encoder_is_faulty) ++bytes.front();
  return __real_ZSTD_compress2(context, out, room, bytes.data(), size);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace supervise::checkpoint::testing {
namespace {

TEST(FaultyEncoder, ItsCheckpointIsNeverCommitted) {
  const TemporaryFolder folder;
  Store store(folder.path());
  const auto commit = [&](std::int64_t step) {
    const std::string text(5000, static_cast<char>(step));
    const State state{[&](StateWriter& out) { out.bytes("text", text, Scope::replicated); }};
    commit_snapshot(store, *stage({{{"state", state}}}, {1, step}, step));
  };
  commit(1);
  encoder_is_faulty = true;
  EXPECT_THAT([&] { commit(2); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("'text' in 'state' does not decode")));
  EXPECT_THAT(store.ids(), ::testing::ElementsAre(SnapshotId{1, 1}));
}

}  // namespace
}  // namespace supervise::checkpoint::testing
