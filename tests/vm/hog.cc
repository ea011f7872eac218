// hog climb|leak|steady MIB: uses memory in one of three ways.
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t mib = 1 << 20;

/// As fast as the kernel can give out pages.
void* take(std::size_t bytes) {
  return ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

void say(const char* text, int step) {
  std::printf("step %d loss 2.0%s\n", step, text);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string way = argv[1];
  const std::size_t bytes = std::stoul(argv[2]) * mib;
  if (way == "climb") take(bytes);
  for (int step = 1; way == "leak" && step * mib / 8 <= bytes; ++step) {
    take(mib / 8);
    if (step % 40 == 0) say("", step);
    std::this_thread::sleep_for(10ms);
  }
  if (way != "steady") return 0;
  // A quarter comes and goes with each step, as activations do.
  take(bytes - bytes / 4);
  for (int step = 1; step <= 10; ++step) {
    void* activations = take(bytes / 4);
    say(", at the peak", step);
    std::this_thread::sleep_for(200ms);
    ::munmap(activations, bytes / 4);
  }
  return 0;
}
