#include "checkpoint/state/dtype.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

void require_finite(const Catalog& catalog, const Part& part, Bytes bytes) {
  const Value& value = catalog.values[part.value];
  if (value.values == Values::any || all_finite(bytes, value.info.dtype)) return;
  throw NotFinite(catalog.label(value) + (value.replicated() ? "" : " on rank " + std::to_string(value.rank)) +
                  " holds a NaN or an infinity");
}

void check_finite(const Contents& contents) {
  Meter meter;
  for_each_part(contents, meter,
                [&](const Part& part, Bytes bytes) { require_finite(contents.catalog(), part, bytes); });
  contents.check_not_overwritten();
}

}  // namespace supervise::checkpoint
