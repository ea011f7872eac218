#include "supervisor/base/redactor.h"

#include <gmock/gmock.h>

#include <utility>

namespace supervise::supervisor {
namespace {

void expect_masked(const std::vector<std::pair<std::string, std::string>>& cases) {
  const Redactor redact({});
  for (const auto& [text, masked] : cases) {
    EXPECT_EQ(redact(text), masked);
    EXPECT_EQ(redact(masked), masked) << "the journal's text is masked again for the report";
  }
}

TEST(Secrets, InSignedUrls) {
  expect_masked({
      {"https://example.com/a?X-Amz-Date=1&X-Amz-Signature=ab12 failed",
       "https://example.com/a?X-Amz-Date=1&X-Amz-Signature=[redacted] failed"},
      {"https://example.com/a?sv=2&sig=a%2Bb%3D&se=3", "https://example.com/a?sv=2&sig=[redacted]&se=3"},
      {"url: /a?Expires=1&Signature=a~b_&x=1", "url: /a?Expires=1&Signature=[redacted]&x=1"},
      {"https://example.com/a?key=abc", "https://example.com/a?key=[redacted]"},
  });
}

TEST(Secrets, InWebhooks) {
  expect_masked({
      {"post https://hooks.slack.com/services/T0/B0/abc failed", "post https://hooks.slack.com/[redacted] failed"},
      {"'https://discord.com/api/webhooks/1/abc'", "'https://discord.com/api/webhooks/[redacted]'"},
      {"exceeded with url: /services/T0/B0/abc (Caused by", "exceeded with url: /services/[redacted] (Caused by"},
      {"ALERT_WEBHOOK_URL=https://example.com/abc", "ALERT_WEBHOOK_URL=[redacted]"},
  });
}

TEST(Secrets, InConnectionStrings) {
  expect_masked({
      {"postgres://u:ab/c9@localhost/db", "postgres://[redacted]@localhost/db"},
      {"redis://:12/a@b@localhost/0", "redis://[redacted]@localhost/0"},
      {"AccountName=a;AccountKey=ab+/c==;Suffix=x", "AccountName=a;AccountKey=[redacted];Suffix=x"},
      {"Server=a;Pwd={b;c};Uid=d", "Server=a;Pwd={[redacted]};Uid=d"},
  });
}

TEST(Secrets, InQuotesListsAndTables) {
  expect_masked({
      {R"(db_password: "a b, \"c\"" next)", R"(db_password: "[redacted]" next)"},
      {R"({\"api_key\": \"a b\", \"lr\": 1})", R"({\"api_key\": \"[redacted]\", \"lr\": 1})"},
      {"--password 'a b' --lr 1", "--password '[redacted]' --lr 1"},
      {"password='never closed\nstep 1", "password='[redacted]\nstep 1"},
      {"['fit.py', '--hub_token', 'abc', '--lr', '1']", "['fit.py', '--hub_token', '[redacted]', '--lr', '1']"},
      {"  wandb_api_key ....... abc", "  wandb_api_key ....... [redacted]"},
      {"-----BEGIN RSA PRIVATE KEY-----\nab\ncd\n-----END RSA",
       "-----BEGIN RSA PRIVATE KEY-----[redacted]-----END RSA"},
  });
}

TEST(Secrets, OfTheCommandAreMaskedWhereverTheyTurnUp) {
  const Redactor redact({"fit", "--db", "postgres://trainer:horse/staple@localhost/x", "hub.token=two words"});
  EXPECT_EQ(redact("trainer: horse/staple was refused, as was two words"),
            "trainer: [redacted] was refused, as was [redacted]");
}

TEST(Secrets, AreNotSeenInOrdinaryText) {
  const Redactor redact({"fit", "data.prompt_key=question", "--eos_token", "<|end|>"});
  for (const char* text : {"no column question before <|end|>", "Missing key: bias", "bad signature: (a, b)",
                           "zstd://a.jsonl::hf://datasets/x/y@01ab/a.zst", "http://localhost:8080/x@y", "PWD=/srv/job",
                           "Token::next()", "['--use_auth_token', '--lr', '1']", "exit code=3"}) {
    EXPECT_EQ(redact(text), text);
  }
}

// Work that is quadratic in any of these would run for hours.
TEST(Secrets, AreFoundInLinearTime) {
  const Redactor redact({"--password", std::string(1000, 'a') + 'b'});
  for (const std::string piece : {"token ", "token=a ", "token=\"", "a://", "a://b:c/@", "a", " ", "/api/webhooks/",
                                  "-----BEGIN ", "-----BEGIN PRIVATE KEY-----", "--token -"}) {
    std::string text;
    while (text.size() < 1 << 20) text += piece;
    EXPECT_THAT(redact(text + "\n secret=horse"), testing::Not(testing::HasSubstr("horse"))) << piece;
  }
}

}  // namespace
}  // namespace supervise::supervisor
