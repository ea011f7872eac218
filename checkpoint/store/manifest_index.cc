#include "checkpoint/store/manifest_index.h"

#include <fmt/core.h>

#include "checkpoint/codec/wire.h"

namespace supervise::checkpoint {
namespace {

constexpr std::string_view index_magic = "SUPVINDX";
// After the index come its size, and the checksum of the whole manifest.
constexpr std::uint64_t trailer_bytes = sizeof(std::uint64_t) + sizeof(Hash);

Hash hash_of_text(std::string_view text) { return hash_of(std::as_bytes(std::span(text))); }

}  // namespace

void append_index(WireWriter& manifest, const std::vector<RankSection>& sections, const ShardIndex& shards) {
  const std::string_view bytes = manifest.bytes();
  std::uint64_t chunks_at = bytes.size();
  for (const RankSection& section : sections) chunks_at -= section.chunk_bytes;
  std::uint64_t values_at = chunks_at;
  for (const RankSection& section : sections) values_at -= section.value_bytes;

  WireWriter index(index_magic);
  index.number(values_at);
  index.hash(hash_of_text(bytes.substr(0, values_at)));
  index.number(sections.size());
  for (const auto& [values, value_bytes, chunk_bytes] : sections) {
    index.number(values);
    index.number(value_bytes);
    index.number(chunk_bytes);
    index.hash(hash_of_text(std::string(bytes.substr(values_at, value_bytes)) += bytes.substr(chunks_at, chunk_bytes)));
    values_at += value_bytes;
    chunks_at += chunk_bytes;
  }
  write_shard_index(index, shards);
  const std::string sealed = std::move(index).seal();
  const std::uint64_t size = sealed.size();
  manifest.raw(sealed);
  manifest.raw({reinterpret_cast<const char*>(&size), sizeof size});
}

PartialManifest::PartialManifest(const Folder& folder, SnapshotId id)
    : shown_(names::shown(names::manifest(id))), file_(folder.open(names::manifest(id))) {
  if (const auto index = find_index()) {
    read_index(*index, id);
  } else {
    manifest_ = read_manifest(folder, id);
  }
}

std::string PartialManifest::read_range(std::uint64_t offset, std::uint64_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(file_->read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

std::optional<std::string> PartialManifest::find_index() const {
  const std::uint64_t file_size = file_->size();
  if (file_size < trailer_bytes || file_size > Folder::max_manifest_bytes) return std::nullopt;
  const std::uint64_t end = file_size - trailer_bytes;
  std::uint64_t size = 0;
  file_->read(end, std::as_writable_bytes(std::span(&size, 1)));
  if (size > end || read_range(end - size, index_magic.size()) != index_magic) return std::nullopt;
  return read_range(end - size, size);
}

void PartialManifest::read_index(std::string_view bytes, SnapshotId id) {
  WireReader index(bytes, index_magic, shown_);
  const std::uint64_t file_size = file_->size();
  values_start_ = chunks_start_ = index.number(file_size);
  const std::string head = read_range(0, values_start_);
  index.require(index.hash() == hash_of_text(head), "fails its checksum");
  manifest_ = decode_manifest_head(head, id, file_size);

  sections_.resize(index.count(sizeof(Hash)));
  index.require(std::ssize(sections_) == manifest_.summary.info.ranks, "indexes another number of ranks");
  Section next;
  for (Section& section : sections_) {
    next.size = {index.number(file_size), index.number(file_size), index.number(file_size)};
    next.hash = index.hash();
    section = next;
    next.first_value += next.size.values;
    next.values_at += next.size.value_bytes;
    next.chunks_at += next.size.chunk_bytes;
  }
  chunks_start_ += next.values_at;
  manifest_.shards = read_shard_index(index, manifest_.catalog.tracked.size(), manifest_.summary.info.ranks);
}

void PartialManifest::list_rank(int rank) {
  if (rank >= std::ssize(sections_) || sections_[static_cast<std::size_t>(rank)].listed) return;
  if (rank > 0) list_rank(0);
  Section& section = sections_[static_cast<std::size_t>(rank)];
  const std::string bytes = read_range(values_start_ + section.values_at, section.size.value_bytes) +
                            read_range(chunks_start_ + section.chunks_at, section.size.chunk_bytes);
  WireReader in = WireReader::of_part(bytes, shown_);
  in.require(hash_of_text(bytes) == section.hash, fmt::format("fails its checksum in the part of rank {}", rank));
  decode_manifest_section(in, section.first_value, section.size.values, manifest_);
  section.listed = true;
}

}  // namespace supervise::checkpoint
