#include "supervisor/agent/writer_process.h"

#include <sys/wait.h>

#include "supervisor/agent/processes/ending.h"

namespace supervise::supervisor {

using namespace std::chrono_literals;

void WriterProcess::submit(const order::Write& order, const Files& slots) try {
  job_number_ = order.number;
  if (!channel_) start();
  channel_->send(encode(order.job), slots);
} catch (const std::exception& error) {
  report_(report::WriterDied{order.number, std::string("could not start (") + error.what() + ')'});
}

void WriterProcess::start() {
  auto [ours, theirs] = Channel::pair();
  how_.streams[0] = theirs.fd();
  pid_ = spawn(how_);
  channel_.emplace(std::move(ours));
  readable_ = events_.when_readable(channel_->fd(), [this] {
    const auto packet = channel_->receive();
    if (channel_->closed()) readable_.reset();
    if (auto message = packet ? decode<FromWriter>(packet->text) : std::nullopt)
      report_(report::Wrote{job_number_, std::move(*message)});
  });
  exit_ = reaper_.watch(pid_, [this](policies::Ending ending) {
    forget();
    report_(report::WriterDied{job_number_, ending_in_words(ending)});
  });
}

void WriterProcess::forget() {
  readable_.reset();
  exit_.reset();
  channel_.reset();
}

void WriterProcess::kill() {
  if (channel_) ::kill(pid_, SIGKILL);
  forget();
}

void WriterProcess::shut_down() {
  if (!channel_) return;
  kill();
  // It may be stuck on a dead file system.
  for (const Time deadline = Clock::now() + 5s; ::waitpid(pid_, nullptr, WNOHANG) == 0 && Clock::now() < deadline;)
    std::this_thread::sleep_for(1ms);
}

}  // namespace supervise::supervisor
