// What a trainer hands over to be checkpointed: tensors, scalars and bytes, by name.
//
//   worker.track("schedule", supervise::State{
//       .save = [&](supervise::StateWriter& out) { out.real("best", best, supervise::Scope::replicated); },
//       .load = [&](supervise::StateReader& in) { best = in.real("best"); }});
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace supervise {

enum class DType {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
};

/// Bytes in one element.
std::size_t size_of(DType dtype);
std::string_view to_string(DType dtype);

/// How a value relates to the value of the same name on other ranks.
enum class Scope {
  replicated,  ///< The same on every rank. It is stored once, and ranks that disagree on it are an error.
  per_rank,    ///< Each rank has its own, so the run cannot go on with another number of ranks.
  resizable,   ///< Each rank has its own, but when the number of ranks changes, all load rank 0's.
};

struct TensorInfo {
  DType dtype = DType::float32;
  std::vector<std::int64_t> shape;  ///< Empty for a 0-d tensor.

  bool operator==(const TensorInfo&) const = default;
};

/// Says that a tensor is in a GPU's memory. The CUDA driver is loaded at run time, when first needed.
struct CudaMemory {
  int device = 0;
  /// The cudaStream_t on which the trainer uses the tensor. Copies are ordered after the work that it holds.
  void* stream = nullptr;
};

/// Memory that holds a tensor. The view does not copy it.
template <typename Void>
struct BasicTensorView {
  Void* data = nullptr;
  DType dtype = DType::float32;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides = {};  ///< In elements. Empty means contiguous, row-major.
  std::shared_ptr<const void> owner = {};  ///< Kept until the view is no longer used: set it for a temporary.
  std::optional<CudaMemory> cuda = {};     ///< Empty for host memory. A tensor on a GPU must be contiguous.
};
using TensorView = BasicTensorView<const void>;
using MutableTensorView = BasicTensorView<void>;

/// What a floating-point tensor may hold in a good step.
enum class Values {
  finite,  ///< Weights: a NaN or an infinity means that training has diverged.
  any,     ///< Masks, running maxima and the like.
};

/// Where one rank's piece lies in a tensor that is spread over the ranks.
struct Shard {
  std::vector<std::int64_t> whole;   ///< The shape of the whole tensor, with at most 32 dimensions.
  std::vector<std::int64_t> offset;  ///< Where the piece begins in it.
  /// If several ranks hold this very piece: how many do, and which of them this one is. Only one stores it.
  int replicas = 1;
  int replica = 0;
};

/// Receives the state to save. A name may be any non-empty string, and may be given once.
class StateWriter {
 public:
  virtual ~StateWriter() = default;

  /// The memory is read after `save` has returned, and must stay as it is until the Worker's call returns.
  /// An overlapped snapshot reads on until Worker::fence(), and is taken again if the memory changes or goes first.
  virtual void tensor(std::string_view name, TensorView view, Scope scope, Values values = Values::finite) = 0;
  virtual void integer(std::string_view name, std::int64_t value, Scope scope) = 0;
  virtual void real(std::string_view name, double value, Scope scope) = 0;
  virtual void bytes(std::string_view name, std::string_view value, Scope scope) = 0;

  /// For a tensor that has to be copied before a view can describe it. The ranks divide the replicated tensors among
  /// them, and `fetch` is called only where the bytes are needed: after `save` has returned, on the same thread.
  virtual void tensor_on_demand(std::string_view name, const TensorInfo& /*info*/,
                                const std::function<TensorView()>& fetch, Scope scope, Values values) {
    tensor(name, fetch(), scope, values);
  }

  /// Like tensor(), for a piece of a sharded tensor. A rank may give any number of pieces under one name, empty ones
  /// too. Those of all ranks must cover each element once. Any number of ranks can load it, cut in any way.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps the view.
  virtual void shard(std::string_view /*name*/, TensorView /*view*/, const Shard& /*shard*/,
                     Values /*values*/ = Values::finite) {
    throw std::logic_error("this StateWriter does not take shards");
  }
};

/// Hands back saved state. Asking for a name that was not saved, or for another kind, type or shape than was saved,
/// throws StateMismatch. So does returning from `load` with a saved name unread.
class StateReader {
 public:
  virtual ~StateReader() = default;

  /// Every name that `save` gave, in its order. The sharded tensors of all ranks come last.
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  [[nodiscard]] virtual bool has(std::string_view name) const = 0;
  /// Lets `load` create a tensor that does not exist yet. A sharded tensor is described, and can be read, as a whole.
  [[nodiscard]] virtual TensorInfo describe(std::string_view name) const = 0;

  /// Fills `into` before it returns.
  virtual void tensor(std::string_view name, const MutableTensorView& into) = 0;
  virtual std::int64_t integer(std::string_view name) = 0;
  virtual double real(std::string_view name) = 0;
  virtual std::string bytes(std::string_view name) = 0;
  /// Leaves a saved value unread on purpose.
  virtual void skip(std::string_view name) = 0;

  /// The rank that is loading.
  [[nodiscard]] virtual int rank() const = 0;
  /// Whether another number of ranks saved this state, so that `resizable` values are rank 0's.
  [[nodiscard]] virtual bool resized() const = 0;

  /// Fills `into` with a piece of a tensor, which may have been saved whole or in any shards. It reads no other part of
  /// the tensor than the chunks that hold this one, and ignores the Shard's replicas.
  virtual void shard(std::string_view /*name*/, const MutableTensorView& /*into*/, const Shard& /*shard*/) {
    throw std::logic_error("this StateReader does not give shards");
  }
  /// Whether the tensor was saved in shards.
  [[nodiscard]] virtual bool is_sharded(std::string_view /*name*/) const { return false; }
};

/// What a State can tell about the training that it belongs to. The supervisor promises no more than this allows.
/// torch_state() fills it in, and a State of your own may leave it as it is.
struct StateHints {
  bool may_hold_data_position = true;
  bool holds_scheduler = false;
  /// The sum of the optimizer's learning rates. It is asked for in every step.
  std::function<double()> learning_rate = {};
  /// Returns a reason for Worker::couples_samples(), or an empty string. It is asked for now and then.
  std::function<std::string()> couples_samples = {};
};

/// A save/load pair. Both run on the training thread. Neither may communicate with other ranks, since one rank may
/// run it when another does not.
///
/// `save` is called anew for each snapshot, so state may grow. `load` creates what is missing. It is called again if
/// a checkpoint proves damaged part-way, so it must replace whatever an earlier call left behind.
struct State {
  std::function<void(StateWriter&)> save;
  std::function<void(StateReader&)> load;
  StateHints hints = {};
};

/// The checkpoint is sound, but belongs to another model or program.
class StateMismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace supervise
