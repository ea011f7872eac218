#include "supervisor/launch/mirror/location.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <filesystem>

#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"

namespace supervise::supervisor::mirror {
namespace {

constexpr const char* forms_hint =
    "give a folder, s3://BUCKET/PATH, gs://BUCKET/PATH, or REMOTE:PATH for a remote that `rclone config` has made";
/// One `,name` or `,name=value` of rclone's connection strings. Inside quotation marks, a doubled one stands for
/// itself.
constexpr const char* parameter_form = R"re(,(\w+)(?:=('(?:[^']|'')*'|"(?:[^"]|"")*"|[^,:]*))?)re";

std::string without_last_slashes(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

Location parse_url(const std::string& scheme, const std::string& rest) {
  if (scheme != "s3" && scheme != "gs") throw Error(fmt::format("--mirror does not know {}://", scheme), forms_hint);
  static const RE2 bucket_and_path(R"([\w.-]+(/[^?]*)?)");
  if (!RE2::FullMatch(rest, bucket_and_path)) {
    throw Error(fmt::format("--mirror must be {}://BUCKET/PATH, with no keys or options in it", scheme),
                "credentials come from the usual variables and files, such as AWS_ACCESS_KEY_ID");
  }
  const std::string path = without_last_slashes(rest);
  return {.kind = scheme == "s3" ? Location::Kind::s3 : Location::Kind::gcs,
          .remote = scheme == "s3" ? ":s3:" : ":gcs:",
          .path = path,
          .shown = fmt::format("{}://{}", scheme, path)};
}

/// Each backend has its own names for credentials, so every value counts as one unless it is known to be harmless.
std::vector<std::string> secrets_among(const std::string& parameters) {
  static const RE2 parameter(parameter_form);
  static const RE2 harmless("provider|region|host|port|type|vendor|env_auth");
  constexpr std::size_t min_secret = 4;
  std::vector<std::string> secrets{parameters.substr(1)};
  re2::StringPiece rest(parameters);
  for (std::string name, value; RE2::Consume(&rest, parameter, &name, &value);) {
    if (RE2::FullMatch(name, harmless)) continue;
    // rclone escapes quotation marks and backslashes when it repeats a value, so the parts between them are masked.
    static const RE2 part(R"(([^'"\\]+))");
    re2::StringPiece parts(value);
    for (std::string secret; RE2::FindAndConsume(&parts, part, &secret);) {
      if (secret.size() >= min_secret) secrets.push_back(secret);
    }
  }
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

Location parse_remote(const std::string& given) {
  static const RE2 form(fmt::format(R"((:?[^,:/]+)((?:{})*):(.*))", parameter_form));
  std::string name;
  std::string parameters;
  std::string path;
  if (!RE2::FullMatch(given, form, &name, &parameters, nullptr, nullptr, &path) || name.starts_with('-'))
    throw Error("--mirror has a colon in it, but is not an rclone remote", forms_hint);
  // An unquoted URL among the parameters ends them at its colon, which leaves the later ones in the path.
  if (!parameters.empty() && path.starts_with("//"))
    throw Error("--mirror has a URL in a connection string, which needs quotes", "write endpoint='https://HOST'");
  path = without_last_slashes(path);
  return {.kind = Location::Kind::remote,
          .remote = name + parameters + ':',
          .path = path,
          .shown = fmt::format("{}{}:{}", name, parameters.empty() ? "" : ",[redacted]", path),
          .secrets = parameters.empty() ? std::vector<std::string>{} : secrets_among(parameters)};
}

}  // namespace

Location Location::parse(const std::string& given) {
  static const RE2 url(R"(([a-zA-Z][a-zA-Z0-9+.-]*)://(.*))");
  if (std::string scheme, rest; RE2::FullMatch(given, url, &scheme, &rest)) return parse_url(scheme, rest);
  if (given.starts_with("s3:/") || given.starts_with("gs:/"))
    throw Error(fmt::format("--mirror lacks a slash after {}", given.substr(0, 4)), forms_hint);
  // This is rclone's own rule, so a folder with a colon in its name is written as `./a:b`.
  if (given.find(':') < given.find('/')) return parse_remote(given);
  const std::string folder = normal_path(std::filesystem::absolute(given));
  return {.path = folder, .shown = folder};
}

std::string Location::mask(std::string text) const {
  for (const std::string& secret : secrets) boost::replace_all(text, secret, "[redacted]");
  return text;
}

}  // namespace supervise::supervisor::mirror
