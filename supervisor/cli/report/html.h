#pragma once

#include <string>
#include <string_view>

namespace supervise::report {

/// Makes any bytes safe as an element's text or a quoted attribute, and cuts them to a few kilobytes. It also masks
/// the secrets that this process can recognise. All text that is not our own must pass through it.
std::string text(std::string_view untrusted);

/// Empty if `body` is.
std::string section(std::string_view id, std::string_view title, const std::string& body);
std::string note(const std::string& html);
/// One entry of a legend. `style` is a class of style.css.
std::string key(std::string_view style, const std::string& html);

}  // namespace supervise::report
