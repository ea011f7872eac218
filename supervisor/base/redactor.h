#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "supervise/diagnosis.h"

namespace supervise::supervisor {

/// Takes secrets out of text that is shown, kept or shared, in time linear in the text. It masks what has the shape of
/// a secret (see secret_shapes.h), and the secrets of the command and the environment wherever they turn up.
class Redactor {
 public:
  /// Learns from the command and from this process's environment.
  explicit Redactor(const std::vector<std::string>& command);

  [[nodiscard]] std::string operator()(std::string text) const;
  [[nodiscard]] std::vector<std::string> command(std::vector<std::string> words) const;
  [[nodiscard]] Diagnosis diagnosis(Diagnosis diagnosis) const;

 private:
  void learn_from(std::string_view word);
  void learn(std::string_view secret);

  std::vector<std::string> secrets_;
};

}  // namespace supervise::supervisor
