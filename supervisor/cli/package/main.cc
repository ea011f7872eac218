// `supervise_manual PROGRAM` writes the man page and the shell completions into the working directory.
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "supervisor/cli/package/manual.h"

namespace {

void write_file(const std::string& name, const std::string& text) {
  if (!(std::ofstream(name) << text << std::flush)) throw std::runtime_error("cannot write " + name);
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace supervise::manual;
  if (argc != 2) throw std::runtime_error("usage: supervise_manual PROGRAM");
  const Manual manual = read_manual(argv[1]);
  write_file("supervise.1", man_page(manual));
  write_file("supervise.bash", bash_completions(manual));
  write_file("supervise.zsh", zsh_completions(manual));
  write_file("supervise.fish", fish_completions(manual));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "supervise_manual: " << error.what() << '\n';
  return 1;
}
