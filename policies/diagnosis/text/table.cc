#include "policies/diagnosis/text/table.h"

#include <algorithm>

namespace supervise::policies {

Table::Table(std::string_view text) {
  std::string condition;
  while (!text.empty()) {
    const auto line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with('[') && line.ends_with(']')) {
      const auto heading = line.substr(1, line.size() - 2);
      const auto subject = heading.substr(0, heading.find(' '));
      sections_.push_back({subject, trimmed(heading.substr(subject.size()))});
      condition.clear();
    } else if (line.starts_with(' ')) {
      condition.append(condition.empty() ? "(?m)" : "|").append(trimmed(line));
      sections_.back().condition = std::make_unique<Pattern>(condition);
    } else {
      sources_.push_back(line);
      section_of_.push_back(sections_.size() - 1);
    }
  }
  patterns_ = std::make_unique<PatternSet>(sources_);
}

Table::Match Table::first_match(std::string_view line, std::string_view context) const {
  for (const auto index : patterns_->candidates(line)) {
    const auto& section = sections_[section_of_[index]];
    if ((*patterns_)[index].found_in(line) && (!section.condition || section.condition->found_in(context)))
      return {&section, &(*patterns_)[index]};
  }
  return {};
}

std::vector<std::string> Table::errors() const {
  std::vector<std::string> found;
  found.reserve(sources_.size() + sections_.size());
  for (const auto source : sources_) found.push_back(Pattern(source).error());
  for (const auto& section : sections_) {
    if (section.condition) found.push_back(section.condition->error());
  }
  std::erase(found, "");
  return found;
}

}  // namespace supervise::policies
