#include "supervisor/base/secret_shapes.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace supervise::supervisor {
namespace {

using namespace std::string_view_literals;
using Secrets = std::vector<std::string_view>;

constexpr auto npos = std::string_view::npos;
constexpr std::string_view value_ends = " \t\r\n\"'&,;)}";
constexpr std::string_view url_ends = " \t\r\n\"'<>";

bool is_name_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-'; }

/// In lower case, with "_" for "-" and ".", and before the first word too.
std::string normalized(std::string_view name) {
  std::string plain = "_";
  for (const char c : name)
    plain += c == '-' || c == '.' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return plain;
}

bool ends_with_any(std::string_view text, const auto& endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return text.ends_with(ending); });
}

/// Takes the prefix off the text, if it is there.
bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool skip_all(std::string_view& text, std::string_view characters) {
  const std::size_t count = std::min(text.find_first_not_of(characters), text.size());
  text.remove_prefix(count);
  return count > 0;
}

/// Takes a quotation mark off the text and returns it. In quoted text, it has a backslash before it.
std::string_view skip_quote(std::string_view& text) {
  for (const std::string_view quote : {"\"", "'", "\\\"", "\\'"}) {
    if (skip(text, quote)) return quote;
  }
  return {};
}

std::string_view up_to(std::string_view text, std::string_view ends) {
  return text.substr(0, text.find_first_of(ends));
}

/// The text before the closing quotation mark, or else the rest of the line.
std::string_view quoted_value(std::string_view text, std::string_view quote) {
  std::size_t end = 0;
  while (end < text.size() && text[end] != '\n' && !text.substr(end).starts_with(quote))
    end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end);
}

/// The value that `rest`, the text after a name, gives to that name. Empty if there is none.
std::string_view value_of(std::string_view name, std::string_view rest) {
  const bool in_list = !skip_quote(rest).empty() && skip(rest, ",");  // As in ['--token', 'abc'].
  const bool spaced = skip_all(rest, " \t");
  if (rest.starts_with("::")) return {};
  if (rest.starts_with("={")) return up_to(rest.substr(2), "}\n");  // ODBC's quoting.
  // Megatron and DeepSpeed list their settings with rows of dots.
  const bool assigned =
      !in_list && (skip_all(rest, "=:") || (spaced && rest.starts_with("...") && skip_all(rest, ".")));
  if (!assigned && !(name.starts_with("--") && (spaced || in_list))) return {};
  skip_all(rest, " \t");
  if (rest.starts_with("b'")) rest.remove_prefix(1);
  const std::string_view quote = skip_quote(rest);
  if (!assigned && rest.starts_with('-')) return {};
  for (const std::string_view scheme : {"Basic ", "Bearer ", "bearer ", "Token ", "token "}) skip(rest, scheme);
  return quote.empty() ? up_to(rest, value_ends) : quoted_value(rest, quote);
}

/// These names are too common to count outside a URL's query or a connection string.
bool is_secret_parameter(std::string_view name) {
  constexpr std::array endings{"_sig"sv, "signature"sv, "_pwd"sv};
  const std::string plain = normalized(name);
  return ends_with_any(plain, endings) || plain == "_key" || plain == "_code" || plain == "_auth";
}

bool is_known_token(std::string_view word) {
  constexpr std::array prefixes{"hf_"sv,   "sk-"sv,         "ghp_"sv,      "gho_"sv,   "ghs_"sv,  "ghu_"sv,
                                "AKIA"sv,  "github_pat_"sv, "wandb_v1_"sv, "glpat-"sv, "xoxb-"sv, "xoxp-"sv,
                                "xapp-"sv, "nvapi-"sv,      "pypi-"sv,     "ASIA"sv,   "AIza"sv,  "eyJ"sv};
  const bool looks_random = word.size() >= 20 && word.find_first_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != npos;
  return looks_random && std::ranges::any_of(prefixes, [&](std::string_view start) { return word.starts_with(start); });
}

void add_named_values(std::string_view text, Secrets& found) {
  for (std::size_t start = 0; start < text.size();) {
    std::size_t end = start;
    while (end < text.size() && is_name_character(text[end])) ++end;
    const std::string_view word = text.substr(start, end - start);
    const std::string_view rest = text.substr(end);
    const bool is_parameter = start > 0 && "?&;"sv.find(text[start - 1]) != npos && rest.starts_with('=');
    std::string_view secret;
    if (is_known_token(word)) {
      secret = up_to(text.substr(start), value_ends);
    } else if (word == "Bearer" && rest.starts_with(' ')) {
      secret = up_to(rest.substr(1), value_ends);
    } else if (!word.empty() && (is_secret_name(word) || (is_parameter && is_secret_parameter(word)))) {
      secret = value_of(word, rest);
    }
    if (!secret.empty()) {
      found.push_back(secret);
      end = static_cast<std::size_t>(secret.end() - text.begin());
    }
    start = end + 1;
  }
}

/// The "user:password" of a URL, given the text after its "://" and up to its last "@".
std::string_view user_info(std::string_view before_at, bool is_web) {
  const std::string_view authority = up_to(before_at, "/");
  if (authority.size() == before_at.size()) return before_at;
  if (const std::size_t at = authority.rfind('@'); at != npos) return is_web ? authority.substr(0, at) : before_at;
  // People paste passwords that have a "/" in them. But a colon may also start a port, or chain fsspec's URLs.
  const std::size_t colon = authority.find(':');
  if (colon == npos || authority.starts_with('[') || authority.find("::") != npos) return {};
  const bool is_port = is_web && authority.find_first_not_of("0123456789", colon + 1) == npos;
  return is_port ? std::string_view{} : before_at;
}

void add_url_passwords(std::string_view text, Secrets& found) {
  constexpr std::string_view separator = "://";
  for (std::size_t at = text.find(separator); at != npos;) {
    // One word may hold several URLs. Each is read up to the next.
    const std::size_t next = text.find(separator, at + separator.size());
    const std::string_view url = up_to(text.substr(0, next).substr(at + separator.size()), url_ends);
    if (const std::size_t last = url.rfind('@'); last != npos) {
      const bool is_web = ends_with_any(text.substr(0, at), std::array{"http"sv, "https"sv});
      if (const auto secret = user_info(url.substr(0, last), is_web); !secret.empty()) found.push_back(secret);
    }
    at = next;
  }
}

/// Whoever knows a webhook's path can post to it. Python's requests prints a path apart from its host, after "url: ".
void add_webhooks(std::string_view text, Secrets& found) {
  for (const std::string_view start : {"hooks.slack.com/", "url: /services/", "/api/webhooks/", "webhook.office.com/",
                                       "office.com/webhook/", "url: /webhookb2/", "api.telegram.org/bot", "url: /bot",
                                       "/bot/v2/hook/", "hooks.zapier.com/", "hc-ping.com/"}) {
    for (std::size_t at = text.find(start); at != npos; at = text.find(start, at)) {
      const std::string_view path = up_to(text.substr(at + start.size()), url_ends);
      if (!path.empty()) found.push_back(path);
      at += start.size() + path.size();
    }
  }
}

void add_private_keys(std::string_view text, Secrets& found) {
  constexpr std::string_view header_end = "PRIVATE KEY-----";
  for (std::size_t at = text.find("-----BEGIN "); at != npos; at = text.find("-----BEGIN ", at)) {
    constexpr std::size_t max_header = 48;
    const std::size_t header = text.substr(at, max_header).find(header_end);
    at += header == npos ? 1 : header + header_end.size();
    if (header == npos) continue;
    const std::string_view key = text.substr(0, text.find("-----END ", at)).substr(at);
    if (!key.empty()) found.push_back(key);
    at += key.size();
  }
}

}  // namespace

bool is_secret_name(std::string_view name) {
  // Only the end of a name counts, so that --max-tokens and --tokenizer are left alone.
  constexpr std::array endings{"token"sv,
                               "secret"sv,
                               "password"sv,
                               "passwd"sv,
                               "passphrase"sv,
                               "apikey"sv,
                               "_key"sv,
                               "credential"sv,
                               "credentials"sv,
                               "accesskey"sv,
                               "accountkey"sv,
                               "secretkey"sv,
                               "privatekey"sv,
                               "_auth"sv,
                               "_pass"sv,
                               "_pat"sv,
                               "_key_id"sv,
                               "webhook"sv,
                               "webhook_url"sv,
                               "_dsn"sv,
                               "cookie"sv,
                               "connection_string"sv,
                               "connectionstring"sv,
                               "authorization"sv,
                               "sharedaccesssignature"sv};
  // Trainers also say "token" for an entry of the vocabulary, and "key" for a column of the data.
  constexpr std::array innocent{"_bos_token"sv,         "_eos_token"sv,  "_pad_token"sv,    "_unk_token"sv,
                                "_sep_token"sv,         "_cls_token"sv,  "_mask_token"sv,   "_per_token"sv,
                                "_placeholder_token"sv, "_prompt_key"sv, "_text_key"sv,     "_label_key"sv,
                                "_input_key"sv,         "_output_key"sv, "_image_key"sv,    "_response_key"sv,
                                "_metric_key"sv,        "_sort_key"sv,   "_forward_pass"sv, "_backward_pass"sv};
  const std::string plain = normalized(name);
  // By themselves these are everyday words, as in "Missing key: bias".
  constexpr std::array too_common{"_key"sv, "_auth"sv, "_pass"sv, "_pat"sv};
  if (std::ranges::count(too_common, plain) > 0) return false;
  return ends_with_any(plain, endings) && !ends_with_any(plain, innocent);
}

std::vector<std::string_view> find_secrets(std::string_view text) {
  Secrets found;
  add_named_values(text, found);
  add_url_passwords(text, found);
  add_webhooks(text, found);
  add_private_keys(text, found);
  return found;
}

}  // namespace supervise::supervisor
