#include "supervisor/run_dir/journal.h"

#include <gmock/gmock.h>

#include <system_error>

#include "supervise/error.h"
#include "tests/checkpoint/faulty_file_system.h"

namespace supervise::supervisor {
namespace {

using checkpoint::testing::FaultyFileSystem;
using checkpoint::testing::Loss;

constexpr std::int64_t events = 4;

event::Failure failure(std::int64_t attempt) {
  return {.attempt = attempt, .failure = {.diagnosis = {.cause = Cause::hang, .step = attempt}}};
}

Journal open(FaultyFileSystem& disk) { return {"/", read_journal("/", disk).sound_bytes, Redactor({}), disk}; }

std::vector<std::int64_t> stored(FaultyFileSystem& disk) {
  std::vector<std::int64_t> steps;
  for (const PastFailure& past : read_journal("/", disk).history.failures) steps.push_back(past.diagnosis.step.value());
  return steps;
}

TEST(Journal, WhatWasAcknowledgedSurvivesAPowerCutAtAnyCall) {
  for (const Loss loss : checkpoint::testing::all_losses) {
    for (std::size_t call = 0;; ++call) {
      FaultyFileSystem disk;
      disk.crash_at(call);
      std::vector<std::int64_t> acknowledged;
      try {
        Journal journal = open(disk);
        for (std::int64_t number = 1; number <= events; ++number) {
          journal.append(failure(number));
          acknowledged.push_back(number);
        }
        break;
      } catch (const std::system_error&) {
        disk.restart(loss, static_cast<unsigned>(call));
      }
      open(disk).append(failure(99));
      EXPECT_THAT(stored(disk), testing::IsSupersetOf(acknowledged)) << "call " << call;
      EXPECT_EQ(stored(disk).back(), 99);
      EXPECT_THAT(read_journal("/", disk).damaged_lines, testing::IsEmpty());
    }
  }
}

TEST(Journal, AnEventThatCouldNotBeWrittenGoesOutWithTheNext) {
  for (const int error : {ENOSPC, EDQUOT, EIO, ESTALE}) {
    for (const std::size_t call : {0U, 1U, 2U}) {
      FaultyFileSystem disk;
      {
        Journal journal = open(disk);
        disk.fail_at(call, error);
        EXPECT_THROW(journal.append(failure(1)), std::system_error);
        journal.append(failure(2));
      }
      disk.restart(Loss::everything);
      EXPECT_THAT(stored(disk), testing::ElementsAre(1, 2));
    }
  }
}

TEST(Journal, MetricsAreSyncedOnlyWithTheNextOtherEvent) {
  constexpr std::size_t metrics = 1000;
  for (const bool followed : {false, true}) {
    FaultyFileSystem disk;
    const auto count = [&] {
      std::size_t found = 0;
      read_journal("/", disk, [&](const Event& event, auto) { found += std::holds_alternative<event::Metric>(event); });
      return found;
    };
    {
      Journal journal = open(disk);
      journal.append(failure(1));
      for (std::size_t i = 0; i < metrics; ++i) journal.append(event::Metric{.name = "loss"});
      EXPECT_EQ(count(), metrics);
      if (followed) journal.append(failure(2));
    }
    disk.restart(Loss::everything);
    EXPECT_EQ(count(), followed ? metrics : 0);
  }
}

TEST(Journal, AnUnreadableOneIsNotAnEmptyOne) {
  FaultyFileSystem disk;
  open(disk).append(failure(1));
  disk.fail_at(0, ESTALE);
  EXPECT_THROW(read_journal("/", disk), std::system_error);
}

TEST(Journal, PassesOverWhatItDoesNotKnowAndReportsWhatIsDamaged) {
  const Replay read = replay(
      "\xEF\xBB\xBF{\"event\": \"started\", \"version\": 1, \"colour\": \"red\"}\r\n"
      "{\"event\": \"eclipse\"}\n"
      "\n"
      "{\"event\": \"attempt\", \"attempt\": \"x\n"
      "{\"event\": \"attempt\", \"attempt\": 3}\n");
  EXPECT_TRUE(read.history.started);
  EXPECT_EQ(read.history.attempt, 3);
  EXPECT_THAT(read.damaged_lines, testing::ElementsAre(4));
  EXPECT_THROW(replay("{\"event\": \"started\", \"version\": 2}\n"), Error);
}

TEST(Journal, IsReadEvenIfItsFirstLineIsDamaged) {
  const Replay read =
      replay("{\"event\": \"star\n{\"event\": \"described\"}\n{\"event\": \"attempt\", \"attempt\": 2}\n");
  EXPECT_THAT(read.history.command_knobs(), testing::IsEmpty());
  EXPECT_EQ(read.history.attempt, 2);
}

TEST(Redactor, MasksSecretsByNameAndByShape) {
  const Redactor redact({"train", "--password", "correct-horse"});
  EXPECT_EQ(redact("login failed for correct-horse"), "login failed for [redacted]");
  EXPECT_EQ(redact("{'api_key': 'abc', 'lr': 1}"), "{'api_key': '[redacted]', 'lr': 1}");
  EXPECT_EQ(redact("GET https://u:p@host/x?access_token=abc&y=1"),
            "GET https://[redacted]@host/x?access_token=[redacted]&y=1");
  EXPECT_EQ(redact("Authorization: Bearer abc.def"), "Authorization: Bearer [redacted]");
  EXPECT_EQ(redact("bad hf_" + std::string(30, 'A') + "."), "bad [redacted]");
  EXPECT_THAT(redact.command({"x", "--token", "ab", "--lr", "1"}),
              testing::ElementsAre("x", "--token", "[redacted]", "--lr", "1"));
}

TEST(Redactor, LeavesOrdinaryTrainingTextAlone) {
  for (const char* text :
       {"--max-tokens 4096 --tokenizer=bert-base", "KeyError: 'token'", "hf_hub_download_with_retries()"}) {
    EXPECT_EQ(Redactor({})(text), text);
  }
}

}  // namespace
}  // namespace supervise::supervisor
