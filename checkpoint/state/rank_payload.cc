#include "checkpoint/state/rank_payload.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "checkpoint/codec/wire.h"
#include "checkpoint/state/paths.h"

namespace supervise::checkpoint {
namespace {

std::vector<std::size_t> replicated_in(const Catalog& catalog) {
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < catalog.values.size(); ++i) {
    if (catalog.values[i].replicated()) indices.push_back(i);
  }
  return indices;
}

std::string list_of(const std::vector<std::string>& names) {
  std::string list;
  for (const auto& name : names) list += (list.empty() ? "" : ", ") + quote(name);
  return list.empty() ? "nothing" : list;
}

std::string tied_label(const Catalog& catalog, const Value& value) {
  return value.tied ? catalog.label(catalog.values[*value.tied]) : "nothing";
}

}  // namespace

void write_info(WireWriter& out, const SnapshotInfo& info) {
  out.number(info.id.attempt);
  out.number(info.id.sequence);
  out.number(info.step);
  out.number(info.ranks);
}

SnapshotInfo read_info(WireReader& in) {
  const SnapshotInfo info{
      {in.number<std::int64_t>(), in.number<std::int64_t>()}, in.number<std::int64_t>(), in.number<int>()};
  in.require(info.ranks > 0, "has no ranks");
  return info;
}

void write_rank_catalog(WireWriter& out, const RankCatalog& of_rank) {
  out.number(of_rank.rank);
  write_catalog(out, of_rank.catalog);
  for (const Hash& digest : of_rank.digests) out.hash(digest);
  if (!of_rank.has_shards()) return;
  out.number(of_rank.shard_digests.size());
  for (const auto& [label, digest] : of_rank.shard_digests) {
    out.text(label);
    out.hash(digest);
  }
}

RankCatalog read_rank_catalog(WireReader& in, int ranks) {
  RankCatalog of_rank{in.number(ranks - 1), read_catalog(in, ranks), {}};
  for (const Value& value : of_rank.catalog.values) {
    in.require(value.replicated() || value.rank == of_rank.rank, "lists another rank's value");
    if (value.replicated() && ranks > 1) of_rank.digests.push_back(in.hash());
  }
  for (std::size_t left = in.has_shards() ? in.count() : 0; left > 0; --left) {
    const std::string label(in.text());
    of_rank.shard_digests[label] = in.hash();
  }
  return of_rank;
}

std::vector<std::size_t> CatalogMerger::add(RankCatalog of_rank) {
  std::vector<std::size_t> places(of_rank.catalog.values.size());
  check_replicas(of_rank);
  if (of_rank.rank == 0) {
    merged_ = std::move(of_rank);
    replicated_ = replicated_in(merged_.catalog);
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  check_replicated(of_rank, replicated_in(of_rank.catalog));
  auto next_replicated = replicated_.begin();
  for (std::size_t i = 0; i < places.size(); ++i) {
    Value& value = of_rank.catalog.values[i];
    places[i] = value.replicated() ? *next_replicated++ : merged_.catalog.values.size();
    if (value.replicated()) continue;
    if (value.tied) value.tied = static_cast<std::uint32_t>(places[*value.tied]);
    merged_.catalog.values.push_back(std::move(value));
  }
  return places;
}

void CatalogMerger::check_replicas(const RankCatalog& of_rank) {
  for (const auto& [label, digest] : of_rank.shard_digests) {
    const auto& [rank, first] = first_replicas_.try_emplace(label, of_rank.rank, digest).first->second;
    if (first != digest) {
      throw RanksDisagree(
          fmt::format("{} is saved as a replica, but differs between rank {} and rank {}", label, rank, of_rank.rank));
    }
  }
}

void CatalogMerger::check_replicated(const RankCatalog& of_rank, const std::vector<std::size_t>& theirs) const {
  const Catalog& first = merged_.catalog;
  const Catalog& other = of_rank.catalog;
  const auto disagree = [&](std::string_view subject, std::string_view on_first, std::string_view on_other) {
    return RanksDisagree(fmt::format("{} {} on rank 0, but {} on rank {}", subject, on_first, on_other, of_rank.rank));
  };
  if (first.tracked != other.tracked) {
    throw disagree("the tracked state is", list_of(first.tracked), list_of(other.tracked));
  }
  for (std::size_t i = 0; i < std::max(replicated_.size(), theirs.size()); ++i) {
    const Value* a = i < replicated_.size() ? &first.values[replicated_[i]] : nullptr;
    const Value* b = i < theirs.size() ? &other.values[theirs[i]] : nullptr;
    if (a == nullptr || b == nullptr || a->tracked != b->tracked || a->name != b->name) {
      throw disagree(fmt::format("replicated value number {} is", i + 1), a != nullptr ? first.label(*a) : "missing",
                     b != nullptr ? other.label(*b) : "missing");
    }
    if (a->kind != b->kind || a->info != b->info) {
      throw disagree(first.label(*a) + " is", describe_type(a->kind, a->info), describe_type(b->kind, b->info));
    }
    if ((a->tied || b->tied) && tied_label(first, *a) != tied_label(other, *b)) {
      throw disagree(first.label(*a) + " is tied to", tied_label(first, *a), tied_label(other, *b));
    }
  }
  // Owners and digests are compared last. One tensor of another size changes the partition of many others, and the
  // message should name that tensor.
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    const Value& a = first.values[replicated_[i]];
    const Value& b = other.values[theirs[i]];
    const bool sampled = merged_.digests[i] != no_digest && of_rank.digests[i] != no_digest;
    if ((sampled && merged_.digests[i] != of_rank.digests[i]) || a.rank != b.rank) {
      throw RanksDisagree(fmt::format("{} is saved as replicated, but differs between rank 0 and rank {}",
                                      first.label(a), of_rank.rank));
    }
  }
}

}  // namespace supervise::checkpoint
