#include "policies/diagnosis/device_figures.h"

#include <algorithm>
#include <string>

#include "policies/diagnosis/text/size_phrase.h"

namespace supervise::policies {
namespace {

/// What a process may hold outside PyTorch's allocator: its CUDA context, and the buffers of NCCL and cuDNN.
constexpr std::uint64_t max_overhead = std::uint64_t{3} << 29;

std::uint64_t excess(std::uint64_t bytes, std::uint64_t over) { return bytes - std::min(bytes, over); }

}  // namespace

std::optional<DeviceFigures> DeviceFigures::read(std::string_view message) {
  // The phrases have no spaces, because a terminal may have broken the message at a space or within a word.
  static const SizePhrase requested_phrase("Triedtoallocate@");
  static const SizePhrase capacity_phrase("totalcapaci?tyof@|@totalcapacity");
  static const SizePhrase free_phrase("@(?:is)?free");
  static const SizePhrase process_phrase("thisprocesshas@");
  static const SizePhrase allocated_phrase("@(?:alreadyallocated|isallocatedbyPyTorch)");
  static const SizePhrase unused_phrase("@(?:isreservedbyPyTorchbutunallocated|cached)");
  static const SizePhrase reserved_phrase("@reservedintotal");
  std::string text(message);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  // Another rank's message may follow.
  constexpr std::string_view start = "Triedtoallocate";
  const std::size_t first = text.find(start);
  if (first == std::string::npos) return std::nullopt;
  text.resize(std::min(text.find(start, first + 1), text.size()));

  const auto requested = requested_phrase.find(text);
  const auto capacity = capacity_phrase.find(text);
  const auto free = free_phrase.find(text);
  if (!requested || !capacity || !free) return std::nullopt;
  DeviceFigures figures{*requested, *capacity, *free};

  const auto allocated = allocated_phrase.find(text);
  auto unused = unused_phrase.find(text);
  if (const auto reserved = reserved_phrase.find(text); reserved && allocated) unused = excess(*reserved, *allocated);
  figures.unused = unused.value_or(0);
  // In a container, PyTorch cannot tell which of the processes that it lists is itself.
  auto own = process_phrase.find(text);
  if (!own && allocated && unused) own = *allocated + *unused + max_overhead;
  // Under set_per_process_memory_fraction(), a request is refused while the device has room, whoever else is on it.
  if (text.find("allowed;") != std::string::npos && *free >= *requested) return figures;
  if (own) figures.held_by_others = excess(*capacity, *free + *own);
  return figures;
}

}  // namespace supervise::policies
