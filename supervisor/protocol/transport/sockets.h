// The TCP sockets between nodes. All are non-blocking.
#pragma once

#include <string>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// It may block while it looks the name up.
bool is_this_machine(const std::string& host);
bool is_loopback(const std::string& host);

/// Listens on all interfaces, unless node 0's address is a loopback one. Port 0 is any. Throws std::system_error.
Descriptor listen_on(const std::string& master_addr, int port);

/// Empty if nobody is waiting.
Descriptor accept_from(const Descriptor& listener);

/// Blocks for a few seconds at most, after looking the name up. Throws std::runtime_error, which gives the cause alone.
Descriptor connect_to(const std::string& host, int port);

int own_port(const Descriptor& socket);
std::string peer_address(const Descriptor& socket);

}  // namespace supervise::supervisor
