// The input is read as each kind of message. What can be read must be written and read again as the same kind.
#include "supervisor/protocol/cluster_messages.h"
#include "tests/fuzz/fuzzer.h"

namespace supervise::fuzzing {
namespace {

using namespace supervisor;

template <typename Message, std::size_t Index = 0>
void add_each_kind(std::vector<std::string>& texts) {
  if constexpr (Index < std::variant_size_v<Message>) {
    texts.push_back(encode(Message(std::in_place_index<Index>)));
    add_each_kind<Message, Index + 1>(texts);
  }
}

template <typename Message>
void round_trip(std::string_view input) {
  if (const auto message = decode<Message>(input))
    require(decode<Message>(encode(*message)).value().index() == message->index());
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> texts{encode(FromRank(from_rank::Taken{.problem = Problem{Trouble::damaged, "bad hash"}}))};
  add_each_kind<FromRank>(texts);
  add_each_kind<ToRank>(texts);
  add_each_kind<WriterJob>(texts);
  add_each_kind<FromWriter>(texts);
  add_each_kind<ToHead>(texts);
  add_each_kind<ToFollower>(texts);
  texts.push_back(encode(ToHead(to_head::Deliver{report::Heartbeat{{.pulses = {{1, {}}}}}})));
  return texts;
}

void fuzz(std::string_view input) {
  round_trip<FromRank>(input);
  round_trip<ToRank>(input);
  round_trip<WriterJob>(input);
  round_trip<FromWriter>(input);
  round_trip<ToHead>(input);
  round_trip<ToFollower>(input);
}

}  // namespace supervise::fuzzing
