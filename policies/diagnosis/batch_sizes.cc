#include "policies/diagnosis/batch_sizes.h"

#include <algorithm>

#include "policies/diagnosis/text/pattern.h"

namespace supervise::policies {

void BatchSizes::read(std::string_view line) {
  if (line.find("atch") == std::string_view::npos) return;
  // "batch 1" with no "size" counts batches, unless it is one of ultralytics' settings.
  static const Pattern setting(R"(((?:(?:eval\w*|val\w*|test|micro|total|global) )?[\w-]*batch[ _-]?size)"
                               R"((?:[ _]per[ _](?:device|gpu))?|, batch=)['"]?[ :=,.'"]*(\d{1,9})\b)");
  static const Pattern number(R"((\d+))");
  static const Pattern of_evaluation(R"((^|[ _-])(eval\w*|val\w*|test|dev)[ _-])");
  static const Pattern of_device("per[ _-](device|gpu)|micro");
  for (auto found = setting.groups(line); !found.empty(); found = setting.groups(line)) {
    auto& size = of_evaluation.found_in(found[1]) ? evaluation_
                 : of_device.found_in(found[1])   ? per_device_
                                                  : unqualified_;
    size = std::max(size, number.number(found[2]));
    line = {found[0].end(), line.end()};
  }
}

}  // namespace supervise::policies
