#include "supervisor/worker/batch_rescue.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_named_samples = 64;
constexpr std::size_t max_samples_of_an_update = 1 << 16;
constexpr int rescues_until_split_is_kept = 3;
constexpr std::int64_t first_stretch = 16;
constexpr int max_doublings = 8;

void write_name(Pulse::Text& to, std::span<const std::int64_t> samples, std::string_view shapes) {
  fmt::memory_buffer text;
  const auto out = std::back_inserter(text);
  const std::size_t named = std::min(samples.size(), max_named_samples);
  if (named > 0) fmt::format_to(out, "sample{} {}", named > 1 ? "s" : "", fmt::join(samples.first(named), ", "));
  if (samples.size() > named) fmt::format_to(out, " and {} more", samples.size() - named);
  if (!shapes.empty()) fmt::format_to(out, "{}{}", named > 0 ? "; " : "", shapes);
  to[std::string_view(text.data(), text.size()).copy(to.data(), to.size() - 1)] = '\0';
}

}  // namespace

bool is_refused_allocation(std::string_view message) {
  const auto has = [&](std::string_view phrase) { return message.find(phrase) != message.npos; };
  // An error of the runtime or of a collective may have left the context or the communicator broken.
  constexpr std::array broken{"CUDA error", "HIP error", "NCCL", "DataLoader worker"};
  constexpr std::array refused{"out of memory", "can't allocate memory", "not enough memory", "std::bad_alloc",
                               "MemoryError"};
  return std::ranges::any_of(refused, has) && std::ranges::none_of(broken, has);
}

void BatchNames::describe(std::span<const std::int64_t> samples, std::string_view shapes, std::int64_t count) {
  write_name(pulse_.batch, samples, shapes);
  pulse_.samples.store(count > 0 ? count : std::ssize(samples), std::memory_order_relaxed);
  // A batch may be described as a whole, and then again piece by piece.
  if (!samples.empty() && std::ranges::find(update_.samples, samples.front()) == update_.samples.end() &&
      update_.samples.size() < max_samples_of_an_update)
    update_.samples.insert(update_.samples.end(), samples.begin(), samples.end());
  if (!shapes.empty()) update_.shapes = shapes;
}

void BatchNames::clear() {
  pulse_.batch[0] = '\0';
  pulse_.samples.store(0, std::memory_order_relaxed);
  update_.samples.clear();
  update_.shapes.clear();
}

void BatchNames::end_step() {
  std::swap(update_, last_);
  clear();
}

void BatchNames::on_first_bad_loss(std::int64_t step) {
  write_name(pulse_.bad_batch, last_.samples, last_.shapes);
  pulse_.first_bad_step = step;
}

Split SplitBackoff::next() {
  if (left_ == 0) {
    ++whole_since_;
    return {};
  }
  --left_;
  return split_;
}

void SplitBackoff::on_rescued(const Split& split) {
  streak_ = std::exchange(whole_since_, 0) <= 1 ? streak_ + 1 : 1;
  split_ = split;
  if (streak_ >= rescues_until_split_is_kept)
    left_ = first_stretch << std::min(streak_ - rescues_until_split_is_kept, max_doublings);
}

}  // namespace supervise::supervisor
