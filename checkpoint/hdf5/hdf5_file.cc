#include "checkpoint/hdf5/hdf5_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/hdf5/driver.h"
#include "checkpoint/state/dtype.h"
#include "checkpoint/state/paths.h"

namespace supervise::checkpoint {

using hdf5::check;
using hdf5::Guard;
using hdf5::Handle;

namespace {

constexpr H5Z_filter_t zstd_filter = 32015;

using Hdf5Extents = std::vector<hsize_t>;

Hdf5Extents extents_of(const Value& value) {
  const auto shape = stored_shape(value.info);
  return {shape.begin(), shape.end()};
}

Handle make_space(const Hdf5Extents& extents) {
  if (extents.empty()) return Handle(H5Screate(H5S_SCALAR));
  return Handle(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
}

/// The box that holds `elements` consecutive elements.
Hdf5Extents box_of(Hdf5Extents extents, std::uint64_t elements) {
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    extents[axis] = std::min<hsize_t>(extents[axis], elements);
    elements /= extents[axis];
  }
  return extents;
}

Hdf5Extents coordinates_of(Hdf5Extents extents, std::uint64_t element) {
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    element /= std::exchange(extents[axis], element % extents[axis]);
  }
  return extents;
}

void set_attribute(hid_t object, const char* name, hid_t type, const void* value) {
  const Handle attribute(H5Acreate2(object, name, type, make_space({}), H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, type, value));
}

/// Returns creation settings that store no timestamps, so that the same values always give the same file.
Handle without_timestamps(hid_t kind) {
  Handle settings(H5Pcreate(kind));
  check(H5Pset_obj_track_times(settings, false));
  return settings;
}

Handle make_dataset_settings() {
  Handle settings = without_timestamps(H5P_DATASET_CREATE);
  check(H5Pset_fill_time(settings, H5D_FILL_TIME_NEVER));
  check(H5Pset_dset_no_attrs_hint(settings, true));
  return settings;
}

Handle make_access_settings(std::size_t datasets) {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  check(H5Pset_meta_block_size(access, std::clamp<std::size_t>(32 * datasets, 512, 1 << 20)));
  // A cached object takes many times its size in the file, which is what this limit counts.
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  check(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = 1 << 20;
  check(H5Pset_mdc_config(access, &cache));
  return access;
}

}  // namespace

class Hdf5File::Impl {
 public:
  Impl(File& file, const SnapshotInfo& info, std::size_t datasets) : image_(file) {
    const Handle access = make_access_settings(datasets);
    image_.attach(access);
    file_ = Handle(H5Fcreate("checkpoint", H5F_ACC_TRUNC, without_timestamps(H5P_FILE_CREATE), access));
    set_attribute(file_, "step", H5T_NATIVE_INT64, &info.step);
    set_attribute(file_, "ranks", H5T_NATIVE_INT, &info.ranks);
    check(H5Pset_char_encoding(links_, H5T_CSET_UTF8));
    check(H5Pset_alloc_time(contiguous_, H5D_ALLOC_TIME_EARLY));
    check(H5Pset_shuffle(chunked_));
    // The filter is marked optional, or HDF5 would look for its plugin, which direct chunk writes never run.
    check(H5Pset_filter(chunked_, zstd_filter, H5Z_FLAG_OPTIONAL, 0, nullptr));
  }

  std::uint64_t write_plain(const Catalog& catalog, const Part& part, Bytes bytes) {
    if (part.chunk == 0) create(catalog, catalog.values[part.value], contiguous_);
    return write_contiguous(part.offset, bytes);
  }

  std::uint64_t write_encoded(const Catalog& catalog, const Part& part, Bytes frame) {
    const Value& value = catalog.values[part.value];
    const std::size_t width = size_of(value.info.dtype);
    if (part.chunk == 0) {
      const Hdf5Extents box = box_of(extents_of(value), value.grid.chunk_bytes / width);
      check(H5Pset_chunk(chunked_, static_cast<int>(box.size()), box.data()));
      create(catalog, value, chunked_);
    }
    const Hdf5Extents corner = coordinates_of(extents_of(value), part.offset / width);
    check(H5Dwrite_chunk(dataset_, H5P_DEFAULT, 0, corner.data(), frame.size(), frame.data()));
    return image_.latest_address();
  }

  std::uint64_t write_opaque(Bytes bytes) {
    const Handle type(H5Tcreate(H5T_OPAQUE, 1));
    check(H5Tset_tag(type, "not values"));
    const std::string path = with_groups("supervise-increment/" + std::to_string(opaque_count_++));
    dataset_ =
        Handle(H5Dcreate2(file_, path.c_str(), type, make_space({bytes.size()}), links_, contiguous_, H5P_DEFAULT));
    return write_contiguous(0, bytes);
  }

  void write_partless(const Catalog& catalog, const Value& value) {
    if (!value.tied) return create(catalog, value, contiguous_);
    const std::string original = path_of(catalog, catalog.values[*value.tied]);
    check(H5Lcreate_hard(file_, original.c_str(), file_, with_groups(path_of(catalog, value)).c_str(), links_,
                         H5P_DEFAULT));
  }

  void close() {
    dataset_ = {};
    check(H5Fclose(file_.release()));
    image_.flush();
  }

 private:
  /// Creates the groups that lead to `path`, and returns it.
  std::string with_groups(std::string path) {
    for (auto slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
      const auto [group, added] = groups_.insert(path.substr(0, slash));
      if (!added) continue;
      const Handle created(
          H5Gcreate2(file_, group->c_str(), links_, without_timestamps(H5P_GROUP_CREATE), H5P_DEFAULT));
    }
    return path;
  }

  void create(const Catalog& catalog, const Value& value, hid_t settings) {
    const DType dtype = value.info.dtype;
    if (!types_.contains(dtype)) types_[dtype] = hdf5::make_type(dtype);
    const std::string path = with_groups(path_of(catalog, value));
    dataset_ = Handle(
        H5Dcreate2(file_, path.c_str(), types_[dtype], make_space(extents_of(value)), links_, settings, H5P_DEFAULT));
    if (dtype == DType::bfloat16 || (is_floating(dtype) && size_of(dtype) == 1)) {
      const Handle text(H5Tcopy(H5T_C_S1));
      check(H5Tset_size(text, to_string(dtype).size() + 1));
      set_attribute(dataset_, "dtype", text, std::string(to_string(dtype)).c_str());
    }
  }

  std::uint64_t write_contiguous(std::uint64_t offset, Bytes bytes) {
    const haddr_t start = H5Dget_offset(dataset_);
    if (start == HADDR_UNDEF) hdf5::fail();
    image_.write_data(start + offset, bytes);
    return image_.latest_address();
  }

  hdf5::Image image_;
  Handle file_;
  Handle links_{H5Pcreate(H5P_LINK_CREATE)};
  Handle contiguous_ = make_dataset_settings();
  Handle chunked_ = make_dataset_settings();
  std::map<DType, Handle> types_;
  std::set<std::string> groups_;
  Handle dataset_;  ///< The one being written.
  std::size_t opaque_count_ = 0;
};

Hdf5File::Hdf5File(File& file, const SnapshotInfo& info, std::size_t datasets) {
  const Guard guard;
  impl_ = std::make_unique<Impl>(file, info, datasets);
}

Hdf5File::~Hdf5File() {
  const Guard guard;
  impl_.reset();
}

std::uint64_t Hdf5File::write_plain(const Catalog& catalog, const Part& part, Bytes bytes) {
  const Guard guard;
  return impl_->write_plain(catalog, part, bytes);
}

std::uint64_t Hdf5File::write_encoded(const Catalog& catalog, const Part& part, Bytes frame) {
  const Guard guard;
  return impl_->write_encoded(catalog, part, frame);
}

std::uint64_t Hdf5File::write_opaque(Bytes bytes) {
  const Guard guard;
  return impl_->write_opaque(bytes);
}

void Hdf5File::write_partless(const Contents& contents) {
  const Guard guard;
  for (const Value& value : contents.catalog().values) {
    if (contents.has(value) && value.chunks() == 0) impl_->write_partless(contents.catalog(), value);
  }
}

void Hdf5File::close() {
  const Guard guard;
  impl_->close();
}

}  // namespace supervise::checkpoint
