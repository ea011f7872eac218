#include "supervisor/agent/probes/stack_symbols.h"

#include <cxxabi.h>
#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>
#include <vector>

namespace supervise::supervisor {
namespace {

constexpr std::uint64_t max_symbols = 2'000'000;
constexpr std::size_t max_name = 1024;
constexpr int max_frames = 64;

/// Empty if the file is too short.
template <typename T>
std::vector<T> read_array(std::ifstream& file, std::uint64_t offset, std::uint64_t count) {
  std::vector<T> items(std::min(count, max_symbols));
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(items.size() * sizeof(T)));
  items.resize(static_cast<std::size_t>(file.gcount()) / sizeof(T));
  return items;
}

std::optional<std::string> find_symbol(const std::filesystem::path& module, std::uint64_t address) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(module, ignored)) return std::nullopt;
  std::ifstream file(module, std::ios::binary);
  const auto header = read_array<Elf64_Ehdr>(file, 0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  const auto sections = read_array<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    for (const Elf64_Sym& symbol : read_array<Elf64_Sym>(file, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || address - symbol.st_value >= symbol.st_size) continue;
      auto name = read_array<char>(file, sections[table.sh_link].sh_offset + symbol.st_name, max_name);
      name.push_back('\0');
      return name.data();
    }
  }
  return std::nullopt;
}

std::string demangle(const std::string& symbol) {
  // The demangler would also take a plain name such as "f" for a type.
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : symbol;
}

/// A frame reads "  #3 SYMBOL (MODULE+0xOFFSET)".
std::string name_frame(const std::string& line) {
  const std::size_t symbol_at = line.find(' ', 3) + 1;
  const std::size_t module_at = line.find(" (", symbol_at);
  const std::size_t offset_at = line.rfind("+0x");
  if (!line.starts_with("  #") || symbol_at == 0 || module_at == line.npos || offset_at == line.npos ||
      offset_at < module_at)
    return line;
  std::string symbol = line.substr(symbol_at, module_at - symbol_at);
  if (symbol == "?") {
    // Above the first frame, the address is the one to return to, which may be just past the function's end.
    const std::uint64_t address = std::strtoull(line.c_str() + offset_at + 1, nullptr, 16) - (line[3] == '0' ? 0 : 1);
    symbol = find_symbol(line.substr(module_at + 2, offset_at - module_at - 2), address).value_or(symbol);
  }
  return line.substr(0, symbol_at) + demangle(symbol) + line.substr(module_at);
}

}  // namespace

std::string name_stack_frames(std::string output) {
  const std::size_t stack = output.rfind("supervise: fatal signal ");
  if (stack == output.npos) return output;
  std::istringstream lines(output.substr(stack));
  output.resize(stack);
  int number = 0;
  for (std::string line; std::getline(lines, line);)
    output += (++number <= max_frames ? name_frame(line) : line) + '\n';
  return output;
}

}  // namespace supervise::supervisor
