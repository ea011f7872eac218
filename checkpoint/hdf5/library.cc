#include "checkpoint/hdf5/library.h"

#include <cstdint>
#include <stdexcept>
#include <string>

namespace supervise::checkpoint::hdf5 {
namespace {

std::mutex library_mutex;

Handle copy_of(hid_t type) { return Handle(H5Tcopy(type)); }

Handle make_16_bit_float(std::size_t exponent_bits) {
  const std::size_t mantissa_bits = 15 - exponent_bits;
  Handle type = copy_of(H5T_IEEE_F32LE);
  check(H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits));
  check(H5Tset_size(type, 2));
  check(H5Tset_ebias(type, (std::size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Handle make_complex(DType part) {
  const Handle part_type = make_type(part);
  Handle type(H5Tcreate(H5T_COMPOUND, 2 * size_of(part)));
  check(H5Tinsert(type, "r", 0, part_type));
  check(H5Tinsert(type, "i", size_of(part), part_type));
  return type;
}

Handle make_boolean() {
  Handle type(H5Tenum_create(H5T_STD_I8LE));
  for (const std::int8_t value : {std::int8_t{0}, std::int8_t{1}}) {
    check(H5Tenum_insert(type, value != 0 ? "TRUE" : "FALSE", &value));
  }
  return type;
}

}  // namespace

Guard::Guard() : lock_(library_mutex) {
  load();
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLget_loading_state(&plugins_);
  H5PLset_loading_state(0);
}

Guard::~Guard() {
  H5PLset_loading_state(plugins_);
  H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
}

void fail() {
  std::string cause;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  throw std::runtime_error("HDF5 failed: " + cause);
}

Handle make_type(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return make_boolean();
    case DType::int8:
      return copy_of(H5T_STD_I8LE);
    case DType::uint16:
      return copy_of(H5T_STD_U16LE);
    case DType::int16:
      return copy_of(H5T_STD_I16LE);
    case DType::uint32:
      return copy_of(H5T_STD_U32LE);
    case DType::int32:
      return copy_of(H5T_STD_I32LE);
    case DType::uint64:
      return copy_of(H5T_STD_U64LE);
    case DType::int64:
      return copy_of(H5T_STD_I64LE);
    case DType::float16:
      return make_16_bit_float(5);
    case DType::bfloat16:
      return make_16_bit_float(8);
    case DType::float32:
      return copy_of(H5T_IEEE_F32LE);
    case DType::float64:
      return copy_of(H5T_IEEE_F64LE);
    case DType::complex32:
      return make_complex(DType::float16);
    case DType::complex64:
      return make_complex(DType::float32);
    case DType::complex128:
      return make_complex(DType::float64);
    default:
      return copy_of(H5T_STD_U8LE);
  }
}

}  // namespace supervise::checkpoint::hdf5
