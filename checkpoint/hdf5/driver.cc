#include "checkpoint/hdf5/driver.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <new>

namespace supervise::checkpoint::hdf5 {
namespace {

struct Settings {
  Image* image;
};

struct OpenFile : H5FD_t {
  Image* image;
};

Image& image_of(const H5FD_t* file) { return *static_cast<const OpenFile*>(file)->image; }

herr_t write(H5FD_t* file, H5FD_mem_t type, hid_t /*transfer*/, haddr_t address, std::size_t size, const void* from) {
  const Bytes data(static_cast<const std::byte*>(from), size);
  try {
    type == H5FD_MEM_DRAW ? image_of(file).write_data(address, data) : image_of(file).write_metadata(address, data);
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

H5FD_class_t describe_driver() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 509;  // From the range for drivers that are not published.
#endif
  driver.name = "supervise";
  driver.maxaddr = std::numeric_limits<std::int64_t>::max();
  driver.fc_degree = H5F_CLOSE_STRONG;
  driver.fapl_size = sizeof(Settings);
  driver.open = [](const char*, unsigned, hid_t access, haddr_t) -> H5FD_t* {
    return new (std::nothrow) OpenFile{{}, static_cast<const Settings*>(H5Pget_driver_info(access))->image};
  };
  driver.close = [](H5FD_t* file) -> herr_t {
    delete static_cast<OpenFile*>(file);
    return 0;
  };
  driver.cmp = [](const H5FD_t* a, const H5FD_t* b) {
    return &image_of(a) == &image_of(b) ? 0 : std::less()(&image_of(a), &image_of(b)) ? -1 : 1;
  };
  driver.query = [](const H5FD_t*, unsigned long* flags) -> herr_t {
    *flags = H5FD_FEAT_AGGREGATE_METADATA;
    return 0;
  };
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t { return image_of(file).end; };
  driver.get_eof = driver.get_eoa;
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) -> herr_t {
    image_of(file).end = end;
    return 0;
  };
  driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, std::size_t size, void* into) -> herr_t {
    image_of(file).read_metadata(address, {static_cast<std::byte*>(into), size});
    return 0;
  };
  driver.write = write;
  const H5FD_mem_t free_lists[] = H5FD_FLMAP_DICHOTOMY;
  std::copy(std::begin(free_lists), std::end(free_lists), driver.fl_map);
  return driver;
}

}  // namespace

void Image::attach(hid_t access) {
  static const H5FD_class_t description = describe_driver();
  static hid_t driver = H5I_INVALID_HID;
  if (H5Iget_type(driver) != H5I_VFL) driver = check(H5FDregister(&description));
  const Settings settings{this};
  check(H5Pset_driver(access, driver, &settings));
}

void Image::write_data(std::uint64_t address, Bytes data) noexcept {
  if (error_) return;
  try {
    forget(address, address + data.size());
    file_.write(address, data);
    latest_address_ = address;
  } catch (...) {
    error_ = std::current_exception();
  }
}

void Image::write_metadata(std::uint64_t address, Bytes data) {
  forget(address, address + data.size());
  metadata_[address].assign(data.begin(), data.end());
}

void Image::read_metadata(std::uint64_t address, std::span<std::byte> into) const {
  std::fill(into.begin(), into.end(), std::byte{0});
  const std::uint64_t stop = address + into.size();
  for (auto extent = first_reaching(address); extent != metadata_.end() && extent->first < stop; ++extent) {
    const auto& [start, bytes] = *extent;
    const std::uint64_t from = std::max(start, address);
    std::copy_n(&bytes[from - start], std::min(start + bytes.size(), stop) - from, &into[from - address]);
  }
}

std::uint64_t Image::latest_address() const {
  if (error_) std::rethrow_exception(error_);
  return latest_address_;
}

void Image::flush() {
  constexpr std::size_t enough = 1 << 20;
  if (error_) std::rethrow_exception(error_);
  std::vector<std::byte> joined;
  for (auto extent = metadata_.begin(); extent != metadata_.end();) {
    const std::uint64_t start = extent->first;
    for (joined.clear();
         extent != metadata_.end() && extent->first == start + joined.size() && joined.size() < enough;) {
      joined.insert(joined.end(), extent->second.begin(), extent->second.end());
      extent = metadata_.erase(extent);
    }
    file_.write(start, joined);
  }
  file_.truncate(end);
}

Image::Extents::const_iterator Image::first_reaching(std::uint64_t address) const {
  const auto after = metadata_.upper_bound(address);
  if (after == metadata_.begin()) return after;
  const auto before = std::prev(after);
  return before->first + before->second.size() > address ? before : after;
}

/// HDF5 frees and reuses space, so older extents may overlap a new one in any way.
void Image::forget(std::uint64_t begin, std::uint64_t stop) {
  for (auto extent = first_reaching(begin); extent != metadata_.end() && extent->first < stop;) {
    const auto old = metadata_.extract(extent++);
    const Bytes bytes = old.mapped();
    const auto keep = [&](std::uint64_t at, Bytes kept) { metadata_[at].assign(kept.begin(), kept.end()); };
    if (old.key() < begin) keep(old.key(), bytes.first(begin - old.key()));
    if (old.key() + bytes.size() > stop) keep(stop, bytes.subspan(stop - old.key()));
  }
}

}  // namespace supervise::checkpoint::hdf5
