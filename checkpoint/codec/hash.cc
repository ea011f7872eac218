#include "checkpoint/codec/hash.h"

// Inlined, so that the Worker library needs no shared xxHash.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>

namespace supervise::checkpoint {

void hash_with_avx2(const void* data, std::size_t size, void* canonical);

Hash hash_of(Bytes data) {
  XXH128_canonical_t canonical;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    hash_with_avx2(data.data(), data.size(), &canonical);
    return std::bit_cast<Hash>(canonical);
  }
#endif
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(data.data(), data.size()));
  return std::bit_cast<Hash>(canonical);
}

}  // namespace supervise::checkpoint
