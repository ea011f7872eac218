#include "supervisor/launch/mirror/repository.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "supervisor/base/system.h"
#include "supervisor/launch/mirror/transfer.h"

namespace supervise::supervisor::mirror {
namespace {

struct ObjectName {
  Owner owner;
  std::int64_t serial = 0;
  std::string kind;
  std::string whole;

  auto operator<=>(const ObjectName&) const = default;
};

/// Those in the listing that are a mirror's, oldest first. Any other is the user's, and is left alone.
std::set<ObjectName> names_in(const Listing& listing) {
  static const RE2 form(R"((\d{6,15})-(\d{6,15})-([0-9a-f]{8})-(\d{6,15})\.(owner|index|partial|data)(?:-[\w.-]*)?)");
  std::set<ObjectName> names;
  for (const auto& [whole, size] : listing) {
    ObjectName name{.whole = whole};
    if (RE2::FullMatch(whole, form, &name.owner.run, &name.owner.generation, &name.owner.id, &name.serial, &name.kind))
      names.insert(std::move(name));
  }
  return names;
}

void put_text(ObjectStore& store, const std::string& name, const std::string& text) {
  auto unsent = std::as_bytes(std::span(text));
  store.put(name, text.size(), [&] { return std::exchange(unsent, {}); });
}

std::optional<Index> read_index(ObjectStore& store, const std::string& name, std::uint64_t size) {
  constexpr std::uint64_t max_index_bytes = 1 << 30;
  if (size > max_index_bytes) return std::nullopt;
  std::string text;
  store.get(name, [&](auto bytes) { text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size()); });
  if (text.size() != size) throw Error(name + " changed while it was being read");
  return decode_index(text);
}

Survey survey_of(ObjectStore& store, const Listing& listing) {
  Survey survey{.listing = listing};
  std::set<ObjectName> names = names_in(listing);
  if (names.empty()) return survey;
  survey.owner = names.rbegin()->owner;
  std::erase_if(names, [&](const ObjectName& name) { return name.owner.run != survey.owner->run; });
  for (const ObjectName& name : std::views::reverse(names)) {
    if (name.kind != "index") continue;
    auto index = read_index(store, name.whole, listing.at(name.whole));
    if (!index && survey.damage.empty()) survey.damage = name.whole + " is damaged";
    if (!index) continue;
    survey.index_name = name.whole;
    if (!index->run_id.empty()) survey.index = std::move(index);
    return survey;
  }
  if (survey.damage.empty()) survey.damage = "its index is missing";
  // A run that was killed as it began has nothing to lose.
  if (std::ranges::count(names, "data", &ObjectName::kind) == 0) survey.damage.clear();
  return survey;
}

}  // namespace

Survey take_survey(ObjectStore& store) {
  constexpr int max_tries = 5;
  Listing listing = store.list();
  // A live owner may replace an index while we list or read. So trouble counts only if the listing has stayed the same.
  for (int tries = 1;; ++tries) {
    std::optional<Survey> survey;
    try {
      survey = survey_of(store, listing);
      if (survey->damage.empty() || tries == max_tries) return *survey;
    } catch (const std::runtime_error&) {
      if (tries == max_tries || std::exchange(listing, store.list()) == listing) throw;
      continue;
    }
    listing = store.list();
    if (listing == survey->listing) return *survey;
  }
}

Repository::Repository(std::shared_ptr<ObjectStore> store, const Survey& survey, bool begins_new_run)
    : store_(std::move(store)) {
  const Owner last = survey.owner.value_or(Owner{});
  owner_ = begins_new_run || !survey.owner ? Owner{last.run + 1, 1, random_hex(8)}
                                           : Owner{last.run, last.generation + 1, random_hex(8)};
  claim_ = next_name("owner");
  put_text(*store_, claim_, host_name() + '\n');
}

void Repository::adopt(const Survey& survey) {
  require_ownership(survey.listing);
  if (survey.index) return note_newest(survey.index_name, *survey.index);
  // With this, files that no index lists are known to be an upload that was cut short, and not a run that is damaged.
  const std::string name = next_name("index");
  put_text(*store_, name, encode_index({}));
  note_newest(name, {});
}

void Repository::withdraw() try { store_->remove({claim_}); } catch (const std::exception&) {
  return;  // The caller has a worse error to report.
}

std::string Repository::next_name(std::string_view ending) {
  return fmt::format("{:06}-{:06}-{}-{:06}.{}", owner_.run, owner_.generation, owner_.id, serial_++, ending);
}

std::string Repository::new_object_name(const std::filesystem::path& file) {
  constexpr std::size_t max_name = 100;
  std::string name = file.filename().string().substr(0, max_name);
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || (std::isalnum(c) == 0 && c != '.' && c != '-'); }, '_');
  return next_name("data-" + name);
}

void Repository::require_ownership(const Listing& listing) const {
  const auto is_later = [&](const ObjectName& name) { return name.kind == "owner" && name.owner > owner_; };
  if (std::ranges::any_of(names_in(listing), is_later))
    throw Conflict("another supervisor has taken it over", "give each job a mirror of its own");
  if (!listing.contains(claim_)) throw Error("this run's files are no longer in it, as when a mount has gone away");
}

Listing Repository::check() const {
  Listing listing = store_->list();
  require_ownership(listing);
  return listing;
}

void Repository::note_newest(const std::string& name, Index index) {
  previous_ = std::exchange(newest_, {name});
  for (const File* file : index.files()) newest_.insert(file->object);
}

bool Repository::keeps(const std::string& object) const {
  return object == claim_ || newest_.contains(object) || previous_.contains(object);
}

void Repository::publish(Index index) {
  const std::string name = next_name("index");
  put_text(*store_, name, encode_index(index));
  const Listing listing = check();
  for (const File* file : index.files()) {
    if (!is_listed(listing, *file)) {
      store_->remove({name});
      throw Error(fmt::format("it has lost {}", file->path.string()));
    }
  }
  note_newest(name, std::move(index));
  garbage_.clear();
  for (const ObjectName& object : names_in(listing)) {
    if (object.owner.run == owner_.run && object.owner <= owner_ && !keeps(object.whole))
      garbage_.push_back(object.whole);
  }
}

void Repository::collect_garbage() {
  if (!garbage_.empty()) store_->remove(std::exchange(garbage_, {}));
}

}  // namespace supervise::supervisor::mirror
