#include "supervisor/base/redactor.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "supervisor/base/secret_shapes.h"

namespace supervise::supervisor {
namespace {

constexpr std::string_view mask = "[redacted]";
// A shorter value would match innocent text. It is still masked where it follows its name.
constexpr std::size_t min_secret = 6;

bool is_secret_option(std::string_view word) {
  return word.starts_with('-') && word.find('=') == word.npos && is_secret_name(word);
}

/// memmem() takes linear time whatever the text, which find() does not.
void add_occurrences(std::string_view text, std::string_view secret, std::vector<std::string_view>& found) {
  while (const void* const at = ::memmem(text.data(), text.size(), secret.data(), secret.size())) {
    found.emplace_back(static_cast<const char*>(at), secret.size());
    text = {found.back().end(), text.end()};
  }
}

}  // namespace

Redactor::Redactor(const std::vector<std::string>& command) {
  for (char** entry = environ; *entry != nullptr; ++entry) learn_from(*entry);
  for (std::size_t i = 0; i < command.size(); ++i) {
    learn_from(command[i]);
    if (i > 0 && is_secret_option(command[i - 1]) && !command[i].starts_with("--")) learn(command[i]);
  }
}

void Redactor::learn_from(std::string_view word) {
  // Here a value runs to the end of the word, whatever characters it has.
  if (const std::size_t at = word.find('='); at != word.npos && is_secret_name(word.substr(0, at)))
    learn(word.substr(at + 1));
  for (const std::string_view secret : find_secrets(word)) {
    // Of a URL's "user:password", only the password is a secret by itself.
    const bool has_user = secret.end() != word.end() && *secret.end() == '@';
    learn(has_user ? secret.substr(std::min(secret.find(':'), secret.size() - 1) + 1) : secret);
  }
}

void Redactor::learn(std::string_view secret) {
  if (secret.size() >= min_secret && std::ranges::count(secrets_, secret) == 0) secrets_.emplace_back(secret);
}

std::string Redactor::operator()(std::string text) const {
  std::vector<std::string_view> found = find_secrets(text);
  for (const std::string& secret : secrets_) add_occurrences(text, secret, found);
  if (found.empty()) return text;
  std::ranges::sort(found, {}, [](std::string_view secret) { return secret.data(); });

  std::string masked;
  std::size_t copied = 0;
  for (const std::string_view secret : found) {
    // Secrets that overlap share one mask.
    const auto start = static_cast<std::size_t>(secret.data() - text.data());
    if (start >= copied) masked.append(text, copied, start - copied).append(mask);
    copied = std::max(copied, start + secret.size());
  }
  masked.append(text, copied);
  return masked;
}

std::vector<std::string> Redactor::command(std::vector<std::string> words) const {
  bool value_is_secret = false;
  for (std::string& word : words) {
    const bool names_secret = is_secret_option(word);
    word = value_is_secret && !word.starts_with("--") ? std::string(mask) : (*this)(word);
    value_is_secret = names_secret;
  }
  return words;
}

Diagnosis Redactor::diagnosis(Diagnosis diagnosis) const {
  for (std::string& line : diagnosis.evidence) line = (*this)(line);
  for (std::string* text : {&diagnosis.summary, &diagnosis.advice, &diagnosis.location}) *text = (*this)(*text);
  return diagnosis;
}

}  // namespace supervise::supervisor
