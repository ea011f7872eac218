#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "supervisor/launch/mirror/location.h"

namespace supervise::supervisor::mirror {

/// The size of each object, by name.
using Listing = std::map<std::string, std::uint64_t>;
/// Gives the next bytes of an object, which stay valid until the next call, and none at its end.
using Producer = std::function<std::span<const std::byte>()>;
using Consumer = std::function<void(std::span<const std::byte>)>;
/// Any thread may call this, to say that bytes are moving.
using OnProgress = std::function<void()>;

/// A flat set of named objects. Several threads may use it at once. Every method throws if it cannot do its work, so an
/// empty listing always means that the store has answered.
class ObjectStore {
 public:
  explicit ObjectStore(OnProgress on_progress) : on_progress_(std::move(on_progress)) {}
  virtual ~ObjectStore() = default;

  /// Makes the last folder of the location if it is missing. It never makes a bucket or a parent, since one that is
  /// missing is more likely mistyped or not mounted.
  virtual void create() = 0;
  virtual Listing list() = 0;
  /// The object is durable when this returns. If it throws, a part may be left under that name or another.
  virtual void put(const std::string& name, std::uint64_t size, const Producer& next) = 0;
  /// An object that does not exist may be read as an empty one.
  virtual void get(const std::string& name, const Consumer& take) = 0;
  virtual void remove(const std::vector<std::string>& names) = 0;

  /// For the store's own transfers, and for other long work on its behalf.
  [[nodiscard]] const OnProgress& on_progress() const { return on_progress_; }

 private:
  OnProgress on_progress_;
};

std::shared_ptr<ObjectStore> open_folder_store(const Location& location, OnProgress on_progress);
/// Each rclone process gets `marker`, as in agent/processes/orphan_killer.h. Throws Error if rclone is not installed.
std::shared_ptr<ObjectStore> open_rclone_store(const Location& location, const std::string& marker,
                                               OnProgress on_progress);

}  // namespace supervise::supervisor::mirror
