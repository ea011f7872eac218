// The objects of a mirror, and who may change them.
//
// Every object's name begins with its owner, and no name is used twice, so no owner can overwrite another's work. That
// leaves deletion as the only danger: a new owner builds on files that the old one may be about to delete. Two rules
// prevent that, with no lock and no conditional write:
//
//   - A new owner first writes its claim, and only then reads the newest index.
//   - An owner first writes its index, then looks for a later claim, and only if there is none deletes what that index
//     does not need.
//
// So either the old owner sees the claim and deletes nothing, or the new one sees the index and needs nothing that is
// deleted. This asks only that a listing shows what has been written before it.
#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "supervise/error.h"
#include "supervisor/launch/mirror/index.h"
#include "supervisor/launch/mirror/object_store.h"

namespace supervise::supervisor::mirror {

/// One supervisor's turn as the mirror's owner. A greater one is later.
struct Owner {
  std::int64_t run = 0;  ///< Counts the runs that the mirror has held. An owner deletes only its own run's files.
  std::int64_t generation = 0;  ///< Counts that run's owners.
  std::string id;               ///< Random, to order two that start at the same moment.

  auto operator<=>(const Owner&) const = default;
};

/// The mirror's latest run, as one listing found it.
struct Survey {
  Listing listing;
  std::optional<Owner> owner;
  std::optional<Index> index;  ///< The newest that is sound. Empty if the run has uploaded nothing.
  std::string index_name;
  std::string damage;  ///< The newest index's name if it is damaged, or else why there is none to read.

  /// The run has files, but nothing says what they are.
  [[nodiscard]] bool is_unreadable() const { return !index && !damage.empty(); }
};

/// The mirror holds another's work, so trying again at once would not help.
class Conflict : public Error {
 public:
  using Error::Error;
};

/// Changes nothing. Throws what the store throws, and Error.
Survey take_survey(ObjectStore& store);

/// An owner's hold on the mirror. Every method throws what the store throws.
class Repository {
 public:
  /// Writes a claim that is later than all in the survey.
  Repository(std::shared_ptr<ObjectStore> store, const Survey& survey, bool begins_new_run);

  /// Goes on from a survey that was taken after the claim. Throws Conflict.
  void adopt(const Survey& survey);
  /// Takes the claim back, so that the last owner can carry on. It does its best, and never throws.
  void withdraw();

  /// Lists the mirror. Throws Conflict if it has a later owner, and Error if our claim has vanished.
  [[nodiscard]] Listing check() const;
  /// Any thread may call this.
  [[nodiscard]] std::string new_object_name(const std::filesystem::path& file);
  /// Makes this the mirror's newest index. All its files must have been uploaded. Throws as check() does.
  void publish(Index index);
  /// Deletes what the last two indexes do not need, as of the listing that publish() took.
  void collect_garbage();
  /// Whether one of the last two indexes has the object.
  [[nodiscard]] bool keeps(const std::string& object) const;

  [[nodiscard]] ObjectStore& store() const { return *store_; }
  [[nodiscard]] const Owner& owner() const { return owner_; }

 private:
  [[nodiscard]] std::string next_name(std::string_view ending);
  void require_ownership(const Listing& listing) const;
  void note_newest(const std::string& name, Index index);

  std::shared_ptr<ObjectStore> store_;
  Owner owner_;
  std::atomic<std::int64_t> serial_ = 0;
  std::string claim_;
  // The objects of the newest index, and of the one before it, which a reader falls back to.
  std::set<std::string> newest_;
  std::set<std::string> previous_;
  std::vector<std::string> garbage_;
};

}  // namespace supervise::supervisor::mirror
