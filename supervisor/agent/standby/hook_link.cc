#include "supervisor/agent/standby/hook_link.h"

#include <fmt/format.h>
#include <unistd.h>

#include <sstream>

namespace supervise::supervisor {

HookLink::HookLink(EventLoop& events, Handler handler) : HookLink(events, Channel::pair(), std::move(handler)) {}

HookLink::HookLink(EventLoop& events, std::pair<Channel, Channel> ends, Handler handler)
    : channel_(std::move(ends.first)),
      child_end_(std::move(ends.second)),
      handler_(std::move(handler)),
      readable_(events.when_readable(channel_.fd(), [this] { receive(); })) {}

bool HookLink::send(const Fields& message, const Files& files) const {
  std::string packet;
  for (const std::string& field : message) packet += field + '\0';
  return channel_.send(packet, files);
}

bool HookLink::receive() {
  const auto packet = channel_.receive();
  if (channel_.closed()) readable_.reset();
  if (!packet) return false;
  Fields message;
  std::istringstream text(packet->text);
  for (std::string field; std::getline(text, field, '\0');) message.push_back(field);
  const Handler handler = handler_;
  handler(message);
  return true;
}

Spawn HookLink::added_to(Spawn how, Role role, const std::string& own_package) const {
  how.environment["SUPERVISE_STANDBY"] =
      fmt::format("{} {} {} {}", role == Role::rank ? "rank" : "standby", child_end(), ::getpid(), own_package);
  how.inherited.push_back(child_end());
  return how;
}

}  // namespace supervise::supervisor
