// Tensors that have to be copied before they can be saved, as those of ROCm and channels_last do.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/checkpoint/model.h"

namespace supervise::checkpoint::testing {
namespace {

constexpr std::size_t large_tensors = 6;

struct Rank {
  explicit Rank(unsigned seed) {
    for (unsigned i = 0; i < large_tensors; ++i) tensors.push_back(noise(300'000, seed + i));
    tensors.push_back(noise(10, seed));
  }

  std::vector<Tracked> tracked() {
    const auto save = [this](StateWriter& out) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        const TensorInfo info{DType::float32, {std::ssize(tensors[i])}};
        const auto fetch = [=, this] {
          if (i < large_tensors) ++large_copies;
          const auto copy = std::make_shared<std::vector<float>>(tensors[i]);
          return TensorView{.data = copy->data(), .shape = info.shape, .owner = copy};
        };
        out.tensor_on_demand(std::to_string(i), info, fetch, Scope::replicated, Values::finite);
      }
    };
    const auto load = [this](StateReader& in) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        in.tensor(std::to_string(i), {.data = tensors[i].data(), .shape = {std::ssize(tensors[i])}});
      }
    };
    return {{"model", {save, load}}};
  }

  std::vector<std::vector<float>> tensors;
  std::size_t large_copies = 0;
};

TEST(OnDemand, EachRankCopiesOnlyItsOwnShare) {
  std::vector<Rank> ranks(3, Rank(1));
  const auto snapshot = stage({ranks[0].tracked(), ranks[1].tracked(), ranks[2].tracked()}, {1, 1}, 1);
  for (const Rank& rank : ranks) EXPECT_EQ(rank.large_copies, large_tensors / ranks.size());
  Rank loaded(50);
  load(*snapshot, {}, loaded.tracked());
  EXPECT_TRUE(loaded.tensors == ranks[0].tensors);
}

TEST(OnDemand, RanksStillCompareTheSmallOnes) {
  Rank first(1);
  Rank second(2);
  EXPECT_THROW(stage({first.tracked(), second.tracked()}, {1, 1}, 1), RanksDisagree);
}

TEST(OnDemand, ACopyOfAnotherShapeIsRefused) {
  const float value = 1;
  const auto save = [&](StateWriter& out) {
    const auto fetch = [&] { return TensorView{.data = &value, .shape = {1}}; };
    out.tensor_on_demand("value", {DType::float32, {2}}, fetch, Scope::replicated, Values::finite);
  };
  EXPECT_THROW(Capture({}, {{"model", {save}}}), std::invalid_argument);
}

}  // namespace
}  // namespace supervise::checkpoint::testing
