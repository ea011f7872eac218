// Recognises secrets by their look and by the words before them. Every scan moves only forward, so that any text takes
// linear time. Ranks link this code, and so it uses no RE2.
#pragma once

#include <string_view>
#include <vector>

namespace supervise::supervisor {

/// Whether an option, variable or key of this name holds a secret.
bool is_secret_name(std::string_view name);

/// The parts of the text that are values with a secret's name, well-known tokens, private keys, or the passwords,
/// signatures and webhook paths of URLs. None is empty. They are in no order, and may overlap.
std::vector<std::string_view> find_secrets(std::string_view text);

}  // namespace supervise::supervisor
