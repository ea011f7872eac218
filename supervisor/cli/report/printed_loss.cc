#include "supervisor/cli/report/printed_loss.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <fstream>
#include <optional>
#include <string>

#include "policies/knobs/spelling.h"

namespace supervise::report {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t piece_size = 4096;

/// Whether "loss" after these words is the current training loss, not `val_loss` or `best loss`.
bool is_training_loss(std::string_view before) {
  if (before.empty()) return true;
  const char joint = before.back();
  if (std::isalnum(static_cast<unsigned char>(joint)) != 0) return false;
  before.remove_suffix(1);
  if (joint == '_' || joint == '/' || joint == '-') return before.ends_with("train") || before.ends_with("training");
  constexpr std::array others{"val"sv, "valid"sv, "validation"sv, "evaluation"sv, "test"sv, "dev"sv, "best"sv};
  return std::ranges::none_of(others, [&](std::string_view word) { return before.ends_with(word); });
}

std::optional<double> loss_in(const std::string& line) {
  // Hugging Face's Trainer ends with the mean of the whole run.
  if (line.find("train_runtime") != line.npos) return std::nullopt;
  for (std::size_t at = line.find("loss"); at != line.npos; at = line.find("loss", at + 1)) {
    const std::size_t number = line.find_first_not_of(" '\":=", at + 4);
    if (number == line.npos || number == at + 4 || !is_training_loss(std::string_view(line).substr(0, at))) continue;
    char* end = nullptr;
    const double value = std::strtod(&line[number], &end);
    if (end != &line[number] && std::isfinite(value)) return value;
  }
  return std::nullopt;
}

}  // namespace

std::vector<double> printed_loss(const std::filesystem::path& log, std::size_t budget) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(log, error);
  if (error) return {};
  const std::size_t pieces = size <= budget ? 1 : std::max<std::size_t>(1, budget / piece_size);
  std::ifstream file(log, std::ios::binary);
  std::vector<double> values;
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    std::string text(size <= budget ? size : piece_size, '\0');
    file.seekg(static_cast<std::streamoff>(size / pieces * piece)).read(text.data(), std::ssize(text));
    std::ranges::replace(text, '\r', '\n');
    // A line that was cut may have lost the start of a name, or the end of a number.
    text.erase(text.rfind('\n') + 1);
    if (piece > 0) text.erase(0, text.find('\n'));
    for (const std::string& line : policies::split(policies::lower_case(text), '\n')) {
      if (const auto value = loss_in(line)) values.push_back(*value);
    }
  }
  return values;
}

}  // namespace supervise::report
