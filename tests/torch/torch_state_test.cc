#include <gtest/gtest.h>
#include <torch/torch.h>

#include "checkpoint/slot/slot.h"
#include "supervise/torch.h"

namespace supervise {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(std::vector<torch::Tensor>)>;

template <typename Kind, typename Settings>
MakeOptimizer make(const Settings& settings) {
  return [settings](std::vector<torch::Tensor> parameters) {
    return std::make_unique<Kind>(std::move(parameters), settings);
  };
}

const MakeOptimizer adam = make<optim::Adam>(optim::AdamOptions(0.01));

struct Trainer {
  explicit Trainer(const MakeOptimizer& make_optimizer, std::int64_t width = 8)
      : model(nn::Linear(4, width), nn::BatchNorm1d(width), nn::Dropout(0.3), nn::Linear(width, 1)),
        optimizer(make_optimizer(model->parameters())) {}

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer->zero_grad();
      model->forward(torch::randn({16, 4})).square().mean().backward();
      optimizer->step();
      auto& settings = optimizer->param_groups()[0].options();
      settings.set_lr(settings.get_lr() * 0.9);
    }
  }

  State state(Layout layout = Layout::data_parallel) { return torch_state(model, *optimizer, layout); }

  [[nodiscard]] torch::Tensor values() const {
    std::vector<torch::Tensor> all;
    for (const auto& group : {model->parameters(), model->buffers()}) {
      for (const torch::Tensor& tensor : group) all.push_back(tensor.flatten().to(torch::kFloat));
    }
    return torch::cat(all);
  }

  nn::Sequential model;
  std::unique_ptr<optim::Optimizer> optimizer;
};

std::unique_ptr<checkpoint::Snapshot> snapshot_of(const std::vector<checkpoint::Tracked>& tracked) {
  const checkpoint::Capture capture({}, tracked);
  checkpoint::Slot slot(capture.slot_bytes());
  slot.fill(capture, {{1, 1}, 1, 1});
  std::vector<Descriptor> slots;
  slots.emplace_back(::dup(slot.fd()));
  return checkpoint::open_slots(std::move(slots), {1, 1});
}

std::unique_ptr<checkpoint::Snapshot> snapshot_of(const State& state) {
  return snapshot_of(std::vector<checkpoint::Tracked>{{"model", state}});
}

void load(checkpoint::Snapshot& snapshot, const State& state, checkpoint::Place place = {}) {
  checkpoint::load(snapshot, place, {{"model", state}});
}

TEST(TorchState, EveryOptimizerResumesToTheBit) {
  for (const MakeOptimizer& optimizer :
       {make<optim::SGD>(optim::SGDOptions(0.01)), make<optim::SGD>(optim::SGDOptions(0.01).momentum(0.9)), adam,
        make<optim::AdamW>(optim::AdamWOptions(0.01).amsgrad(true)),
        make<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true)),
        make<optim::Adagrad>(optim::AdagradOptions(0.01).lr_decay(0.1))}) {
    // Before the first step most optimizers have no state, so loading must also take state away.
    for (const int steps_before : {0, 3}) {
      Trainer original(optimizer);
      original.train(steps_before);
      const auto saved = snapshot_of(original.state());
      original.train(3);
      for (const int own_steps : {0, 2}) {
        Trainer resumed(optimizer);
        resumed.train(own_steps);
        load(*saved, resumed.state());
        resumed.train(3);
        EXPECT_TRUE(resumed.values().equal(original.values()));
      }
    }
  }
}

TEST(TorchState, TheOptimizersTensorsAreFilledInPlace) {
  const auto first_moment = [](Trainer& trainer) {
    auto& states = trainer.optimizer->state();
    const auto& state = *states.at(detail::state_key(states, trainer.model->parameters()[0]));
    return static_cast<const optim::AdamParamState&>(state).exp_avg();
  };
  Trainer original(adam);
  original.train(3);
  Trainer resumed(adam);
  resumed.train(1);
  const torch::Tensor held = first_moment(resumed);
  load(*snapshot_of(original.state()), resumed.state());
  EXPECT_TRUE(held.is_same(first_moment(resumed)));
  EXPECT_TRUE(held.equal(first_moment(original)));
}

/// Resumes a scheduler after each number of steps, and expects the rates of one that was never stopped.
void expect_same_rates(const auto& make_scheduler, const auto& step) {
  constexpr int steps = 14;
  const auto rates = [&](int first, int end, std::unique_ptr<checkpoint::Snapshot>& saved) {
    nn::Linear model(1, 1);
    optim::SGD optimizer(model->parameters(), 1.0);
    auto scheduler = make_scheduler(optimizer);
    const std::vector<checkpoint::Tracked> tracked{{"model", torch_state(model, optimizer, Layout::data_parallel)},
                                                   {"scheduler", torch_state(scheduler)}};
    if (saved) checkpoint::load(*saved, {}, tracked);
    std::vector<double> seen;
    for (int done = first; done < end; ++done) {
      step(scheduler, done);
      seen.push_back(optimizer.param_groups()[0].options().get_lr());
    }
    saved = snapshot_of(tracked);
    return seen;
  };
  std::unique_ptr<checkpoint::Snapshot> saved;
  const std::vector<double> whole = rates(0, steps, saved);
  ASSERT_LT(whole.back(), 0.3);
  for (int stop = 1; stop < steps; ++stop) {
    saved.reset();
    rates(0, stop, saved);
    EXPECT_EQ(rates(stop, steps, saved), std::vector(whole.begin() + stop, whole.end())) << stop;
  }
}

TEST(TorchState, StepLrKeepsItsSchedule) {
  expect_same_rates([](optim::SGD& optimizer) { return optim::StepLR(optimizer, 4, 0.5); },
                    [](auto& scheduler, int /*done*/) { scheduler.step(); });
}

#ifdef SUPERVISE_TORCH_HAS_PLATEAU_SCHEDULER
TEST(TorchState, ReduceLrOnPlateauKeepsItsBestPatienceAndCooldown) {
  using Plateau = optim::ReduceLROnPlateauScheduler;
  expect_same_rates(
      [](optim::SGD& optimizer) { return Plateau(optimizer, Plateau::min, 0.5, 2, 1e-4, Plateau::rel, 2); },
      [](auto& scheduler, int done) { scheduler.step(done == 1 ? 1.0F : 2.0F); });
}
#endif

TEST(TorchState, BatchNormCouplesSamplesUnlessItIsFrozen) {
  Trainer trainer(adam);
  const auto couples = [&] { return !trainer.state().hints.couples_samples().empty(); };
  EXPECT_TRUE(couples());
  trainer.model[1]->eval();
  EXPECT_FALSE(couples());
  trainer.model->eval();  // It may be about to train.
  EXPECT_TRUE(couples());
  for (torch::Tensor& parameter : trainer.model->parameters()) parameter.requires_grad_(false);
  EXPECT_FALSE(couples());
}

TEST(TorchState, OptimizerStateFollowsNamesRatherThanPositions) {
  Trainer original(adam);
  original.train(3);
  const auto saved = snapshot_of(original.state());
  original.train(2);
  Trainer resumed([](std::vector<torch::Tensor> parameters) { return adam({parameters.rbegin(), parameters.rend()}); });
  load(*saved, resumed.state());
  resumed.train(2);
  EXPECT_TRUE(resumed.values().equal(original.values()));
}

TEST(TorchState, AnotherModelOrOptimizerIsAMismatch) {
  Trainer original(adam);
  const auto saved = snapshot_of(original.state());
  EXPECT_THROW(load(*saved, Trainer(adam, 9).state()), StateMismatch);
  EXPECT_THROW(load(*saved, Trainer(make<optim::AdamW>(optim::AdamWOptions())).state()), StateMismatch);
  EXPECT_THROW(load(*saved, torch_state(original.model, Layout::data_parallel)), StateMismatch);
  EXPECT_THROW(Trainer(make<optim::LBFGS>(optim::LBFGSOptions())).state(), std::invalid_argument);
}

TEST(TorchState, MoreRanksTakeRankZerosBuffersAndGetRandomStreamsOfTheirOwn) {
  Trainer original(adam);
  original.train(2);
  const auto saved = snapshot_of(original.state());
  const auto first_draw = [&](int rank) {
    Trainer resumed(adam);
    load(*saved, resumed.state(), {rank, 2});
    EXPECT_TRUE(resumed.values().equal(original.values()));
    return torch::rand({8});
  };
  EXPECT_TRUE(first_draw(1).equal(first_draw(1)));
  EXPECT_FALSE(first_draw(0).equal(first_draw(1)));
  EXPECT_THROW(load(*snapshot_of(original.state(Layout::per_rank)), original.state(Layout::per_rank), {0, 2}),
               StateMismatch);
}

TEST(TorchState, AMaskMayHoldInfinityButWeightsMayNot) {
  nn::Linear model(2, 2);
  model->register_buffer("mask", torch::full({2}, -INFINITY));
  model->register_parameter("transitions", torch::full({2}, -INFINITY));
  const State state = torch_state(model, Layout::data_parallel);
  EXPECT_NO_THROW(checkpoint::check_finite(*snapshot_of(state)));
  model->weight.detach()[0][0] = INFINITY;
  EXPECT_THROW(checkpoint::check_finite(*snapshot_of(state)), checkpoint::NotFinite);
}

TEST(TorchState, ATensorOfAnyUsualTypeAndLayoutIsCreatedOnLoad) {
  for (const auto type : {torch::kBFloat16, torch::kHalf, torch::kDouble, torch::kBool, torch::kByte, torch::kLong,
                          torch::kComplexFloat}) {
    const torch::Tensor whole = (10 * torch::rand({4, 6})).to(type);
    for (torch::Tensor original : {whole, whole.t(), whole.slice(1, 1, 6, 2), whole[1][1], whole.narrow(0, 0, 0),
                                   whole[0].expand({3, 6}), whole.conj()}) {
      torch::Tensor loaded;
      load(*snapshot_of(torch_state(original, Scope::replicated)), torch_state(loaded, Scope::replicated));
      EXPECT_TRUE(loaded.equal(original.resolve_conj())) << type;
    }
  }
}

}  // namespace
}  // namespace supervise
