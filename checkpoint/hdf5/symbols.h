// HDF5 is loaded when the first file is written. Most processes write none, and its usual builds bring an HTTP client
// and TLS along, which cost more time and memory than all the rest.
//
// Each name below hides HDF5's own, so code and HDF5's macros read as usual. One that is left out fails to link.
#pragma once

#include <hdf5.h>

#if __has_include(<H5FDdevelop.h>)
#include <H5FDdevelop.h>
#endif

// clang-format off
#define SUPERVISE_HDF5_FUNCTIONS(X) \
  X(H5Acreate2) X(H5Awrite) X(H5check_version) X(H5Dcreate2) X(H5Dget_offset) X(H5Dwrite_chunk) X(H5Eget_auto2) \
  X(H5Eset_auto2) X(H5Ewalk2) X(H5Fclose) X(H5Fcreate) X(H5FDregister) X(H5Gcreate2) X(H5Idec_ref) X(H5Iget_type) \
  X(H5Lcreate_hard) X(H5open) X(H5Pcreate) X(H5Pget_driver_info) X(H5Pget_mdc_config) X(H5PLget_loading_state) \
  X(H5PLset_loading_state) X(H5Pset_alloc_time) X(H5Pset_char_encoding) X(H5Pset_chunk) X(H5Pset_driver) \
  X(H5Pset_dset_no_attrs_hint) X(H5Pset_fill_time) X(H5Pset_filter) X(H5Pset_libver_bounds) X(H5Pset_mdc_config) \
  X(H5Pset_meta_block_size) X(H5Pset_obj_track_times) X(H5Pset_shuffle) X(H5Screate) X(H5Screate_simple) X(H5Tcopy) \
  X(H5Tcreate) X(H5Tenum_create) X(H5Tenum_insert) X(H5Tinsert) X(H5Tset_ebias) X(H5Tset_fields) X(H5Tset_size) \
  X(H5Tset_tag)

#define SUPERVISE_HDF5_IDENTIFIERS(X) \
  X(H5P_CLS_DATASET_CREATE_ID_g) X(H5P_CLS_FILE_ACCESS_ID_g) X(H5P_CLS_FILE_CREATE_ID_g) X(H5P_CLS_GROUP_CREATE_ID_g) \
  X(H5P_CLS_LINK_CREATE_ID_g) X(H5T_C_S1_g) X(H5T_IEEE_F32LE_g) X(H5T_IEEE_F64LE_g) X(H5T_NATIVE_INT64_g) \
  X(H5T_NATIVE_INT_g) X(H5T_STD_I16LE_g) X(H5T_STD_I32LE_g) X(H5T_STD_I64LE_g) X(H5T_STD_I8LE_g) X(H5T_STD_U16LE_g) \
  X(H5T_STD_U32LE_g) X(H5T_STD_U64LE_g) X(H5T_STD_U8LE_g)
// clang-format on

namespace supervise::checkpoint {
namespace hdf5 {

/// Does nothing after its first success. Throws std::runtime_error.
void load();

/// One of HDF5's variables, which change if the trainer closes the library.
struct Identifier {
  const hid_t* address = nullptr;

  operator hid_t() const { return *address; }
};

}  // namespace hdf5

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define SUPERVISE_DECLARE(name) inline decltype(&::name) name = nullptr;
SUPERVISE_HDF5_FUNCTIONS(SUPERVISE_DECLARE)
#undef SUPERVISE_DECLARE
#define SUPERVISE_DECLARE(name) inline hdf5::Identifier name;
SUPERVISE_HDF5_IDENTIFIERS(SUPERVISE_DECLARE)
#undef SUPERVISE_DECLARE

// With these, HDF5 2's macros always call H5open(), as those of HDF5 1 do.
inline constexpr bool H5_libinit_g = false;
inline constexpr bool H5_libterm_g = false;
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

}  // namespace supervise::checkpoint
