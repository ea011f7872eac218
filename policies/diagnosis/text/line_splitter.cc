#include "policies/diagnosis/text/line_splitter.h"

#include <algorithm>

#include "policies/diagnosis/text/table.h"

namespace supervise::policies {
namespace {

constexpr std::size_t max_line_size = 8192;
constexpr std::size_t overlap = 512;  // Longer than any message that a signature spans.

bool is_control(char byte) { return static_cast<unsigned char>(byte) < 0x20 || byte == 0x7f; }

/// The length of the printable UTF-8 character that starts the text, or 0 if there is none.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return is_control(text[0]) ? 0 : 1;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0xffU >> (length + 1));
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  const char32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0xa0;
  return code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

}  // namespace

void LineSplitter::feed(std::string_view bytes, const Sink& sink) {
  while (!bytes.empty()) {
    if (escape_ != Escape::none || is_control(bytes.front())) {
      take_special(bytes.front(), sink);
      bytes.remove_prefix(1);
    } else {
      const auto room = bytes.substr(0, max_line_size - line_.size());
      const auto plain = static_cast<std::size_t>(std::ranges::find_if(room, is_control) - room.begin());
      line_.append(room.substr(0, plain));
      bytes.remove_prefix(plain);
    }
    if (line_.size() >= max_line_size) {
      sink(line_);
      line_.erase(0, line_.size() - overlap);
    }
  }
}

void LineSplitter::take_special(char byte, const Sink& sink) {
  if (byte == '\0') return;
  if (byte == '\n' || byte == '\r') {
    flush(sink);
  } else if (byte == '\x1b') {
    escape_ = Escape::started;
  } else if (escape_ == Escape::started) {
    if (byte == '(') return;  // A character set's name follows.
    escape_ = byte == '[' ? Escape::control_sequence : byte == ']' ? Escape::command : Escape::none;
  } else if (escape_ == Escape::control_sequence) {
    if (byte < ' ' || byte > '?') escape_ = Escape::none;
  } else if (escape_ == Escape::command) {
    if (byte == '\a') escape_ = Escape::none;
  } else if (byte == '\t') {
    line_ += ' ';
  }
}

void LineSplitter::flush(const Sink& sink) {
  constexpr std::string_view no_break_space = "\xc2\xa0";  // A log that was copied from a web page has them.
  for (auto at = line_.find(no_break_space); at != std::string::npos; at = line_.find(no_break_space, at)) {
    line_.replace(at, no_break_space.size(), " ");
  }
  std::string_view line = line_;
  for (const std::string_view mark : {"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}) {
    if (line.starts_with(mark)) line.remove_prefix(mark.size());
  }
  line = line.substr(0, line.find_last_not_of(' ') + 1);
  if (!line.empty()) sink(line);
  line_.clear();
  escape_ = Escape::none;
}

std::string printable(std::string_view text, std::size_t width) {
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    if (result.size() >= width) return result + "...";
    const auto length = character_length(text);
    result.append(length == 0 ? "?" : text.substr(0, length));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

}  // namespace supervise::policies
