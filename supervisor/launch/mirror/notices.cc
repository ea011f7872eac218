#include "supervisor/launch/mirror/notices.h"

#include <sys/socket.h>
#include <unistd.h>

#include "supervisor/base/json_fields.h"

namespace supervise::supervisor::mirror {
namespace {

constexpr std::size_t max_notice_text = 4096;
/// JSON may need six bytes for one.
constexpr std::size_t max_notice_bytes = 8 * max_notice_text;

}  // namespace

void send_notice(int socket, Notice notice) {
  notice.text.resize(std::min(notice.text.size(), max_notice_text));
  const std::string text = json::dump(json::encode(notice));
  TEMP_FAILURE_RETRY(::send(socket, text.data(), text.size(), MSG_NOSIGNAL));
}

std::optional<Notice> receive_notice(int socket) {
  std::string text(max_notice_bytes, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(socket, text.data(), text.size(), 0));
  if (size <= 0) return std::nullopt;
  text.resize(static_cast<std::size_t>(size));
  Notice notice;
  json::decode(json::parse(text), notice);
  return notice;
}

}  // namespace supervise::supervisor::mirror
