#include "policies/diagnosis/signatures.h"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

namespace supervise::policies {
namespace {

Weight weight_named(std::string_view name) {
  static const std::map<std::string_view, Weight> weights = {
      {"mention", Weight::mention}, {"echo", Weight::echo},   {"faint", Weight::faint}, {"symptom", Weight::symptom},
      {"death", Weight::death},     {"error", Weight::error}, {"proof", Weight::proof}};
  return weights.at(name);
}

}  // namespace

const Table& built_in_signatures() {
  static const Table table(
#include "tables/signatures/1-lookalikes.inc"
#include "tables/signatures/2-resources.inc"
#include "tables/signatures/3-faults.inc"
#include "tables/signatures/4-endings.inc"
  );
  return table;
}

Signatures::Signatures(const std::vector<Signature>& user) {
  for (const auto& signature : user) {
    auto pattern = std::make_unique<Pattern>(signature.pattern, Pattern::Dialect::plain);
    if (const auto error = pattern->error(); !error.empty()) {
      throw std::invalid_argument(fmt::format("the pattern '{}' is not valid RE2: {}", signature.pattern, error));
    }
    if (signature.pattern.empty()) throw std::invalid_argument("the pattern is empty, so it would match every line");
    user_.emplace_back(std::move(pattern), Meaning{signature.cause, Weight::user, signature.phase, signature.advice});
  }
}

std::optional<Meaning> Signatures::user_meaning(std::string_view line) const {
  for (const auto& [pattern, meaning] : user_) {
    if (pattern->found_in(line)) return meaning;
  }
  return std::nullopt;
}

std::optional<Meaning> Signatures::built_in_meaning(std::string_view line, std::string_view context) {
  const auto [section, pattern] = built_in_signatures().first_match(line, context);
  if (section == nullptr) return std::nullopt;
  if (section->subject == "harmless") return Meaning{.weight = Weight::harmless};
  if (section->subject == "recovery") return Meaning{.weight = Weight::recovery};
  return Meaning{
      .cause = parse_cause(section->subject).value(), .weight = weight_named(section->kind), .pattern = pattern};
}

}  // namespace supervise::policies
