// The text handling that diagnosis is built on. Raw output is cut into clean lines (line_splitter.h), a launcher's
// prefix is taken off each (prefix.h), and the rest is looked up in a Table. A Table holds hundreds of regular
// expressions, but compiles and runs only those whose literal text occurs in the line (pattern.h).
//
// Tables are written as the files in data/ are: a "[heading]", and then one pattern on each line. Lines that start with
// "#" are comments. An indented line is a condition of the heading above it, and several of them are alternatives.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "policies/diagnosis/text/pattern.h"

#include "policies/knobs/spelling.h"

namespace supervise::policies {

class Table {
 public:
  struct Section {
    std::string_view subject;            ///< The heading's first word.
    std::string_view kind;               ///< The rest of it.
    std::unique_ptr<Pattern> condition;  ///< May be null.
  };

  /// The text must outlive the table.
  explicit Table(std::string_view text);

  struct Match {
    const Section* section = nullptr;
    const Pattern* pattern = nullptr;
  };

  /// The first section with a pattern that is found in the line, and whose condition is found in the context; or nulls.
  [[nodiscard]] Match first_match(std::string_view line, std::string_view context = {}) const;
  /// What is wrong with each pattern or condition that does not compile.
  [[nodiscard]] std::vector<std::string> errors() const;

 private:
  std::vector<Section> sections_;
  std::vector<std::string_view> sources_;
  std::vector<std::size_t> section_of_;  ///< For each of the sources.
  std::unique_ptr<PatternSet> patterns_;
};

}  // namespace supervise::policies
