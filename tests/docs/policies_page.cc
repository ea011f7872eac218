// The C++ snippet of docs/policies.md, around a trainer that runs out of device memory until it has a cap.
#include <iostream>
#include <stdexcept>

#include "supervise/run.h"
#include "supervise/worker.h"

static_assert(SNIPPETS == 1, "include every snippet of the page");

namespace {

int train() {
  supervise::Worker worker;
  const auto max_spans = worker.cap("max_spans", {.first = 200, .floor = 25});
  (void)worker.restore();
  if (!max_spans) throw std::runtime_error("CUDA out of memory. Tried to allocate 2.00 GiB");
  std::cout << "max_spans " << *max_spans << '\n';
  return worker.finish();
}

}  // namespace

int main(int argc, char** argv) {
#include "snippet_1.inc"
}
