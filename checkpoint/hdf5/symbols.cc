#include "checkpoint/hdf5/symbols.h"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>
#include <string>

namespace supervise::checkpoint::hdf5 {
namespace {

void* open_library() {
  const std::filesystem::path built_with = SUPERVISE_HDF5_LIBRARY;
  // The wheel's own copy, then wherever the loader would have found it, then where it was at build time.
  for (const auto& name : {std::filesystem::path("libhdf5-supervise.so"), built_with.filename(), built_with}) {
    if (void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw std::runtime_error(std::string("cannot load HDF5, which writes checkpoints: ") + ::dlerror());
}

template <typename Symbol>
void bind(void* library, const char* name, Symbol*& symbol) {
  // As the loader does. If the program links HDF5 too, that is the one which the library's own code refers to.
  void* found = ::dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) found = ::dlsym(library, name);
  if (found == nullptr) throw std::runtime_error(std::string("the HDF5 library lacks ") + name);
  symbol = reinterpret_cast<Symbol*>(found);
}

}  // namespace

void load() {
  [[maybe_unused]] static const bool loaded = [] {
    void* library = open_library();
#define SUPERVISE_BIND(name) bind(library, #name, name);
    SUPERVISE_HDF5_FUNCTIONS(SUPERVISE_BIND)
#undef SUPERVISE_BIND
#define SUPERVISE_BIND(name) bind(library, #name, (name).address);
    SUPERVISE_HDF5_IDENTIFIERS(SUPERVISE_BIND)
#undef SUPERVISE_BIND
    return true;
  }();
}

}  // namespace supervise::checkpoint::hdf5
