#include "supervisor/protocol/worker_messages.h"

#include <system_error>

#include "supervisor/base/enum_names.h"
#include "supervisor/protocol/json_messages.h"
#include "supervisor/protocol/observation.h"
#include "supervisor/protocol/writer_messages.h"

namespace supervise::supervisor {
namespace {

constexpr EnumNames<Trouble, 10> trouble_names{{"other", "too-late", "no-slot", "damaged", "mismatch", "not-finite",
                                                "ranks-disagree", "disk-full", "missing", "changed"}};

Trouble trouble_of_current_exception() {
  try {
    throw;
  } catch (const checkpoint::Missing&) {
    return Trouble::missing;
  } catch (const checkpoint::Damaged&) {
    return Trouble::damaged;
  } catch (const StateMismatch&) {
    return Trouble::mismatch;
  } catch (const checkpoint::NotFinite&) {
    return Trouble::not_finite;
  } catch (const checkpoint::RanksDisagree&) {
    return Trouble::ranks_disagree;
  } catch (const std::system_error& error) {
    return is_disk_full(error.code().value()) ? Trouble::disk_full : Trouble::other;
  } catch (const std::exception&) {
    return Trouble::other;
  }
}

}  // namespace

std::string_view to_string(Trouble trouble) { return trouble_names.of(trouble); }
void parse(std::string_view name, Trouble& trouble) { trouble_names.parse(name, trouble); }

Problem current_problem() {
  constexpr std::size_t max_length = 2000;
  try {
    throw;
  } catch (const std::exception& error) {
    return {trouble_of_current_exception(), std::string(std::string_view(error.what()).substr(0, max_length))};
  }
}

template std::string encode(const FromRank&);
template std::optional<FromRank> decode(std::string_view);
template std::string encode(const ToRank&);
template std::optional<ToRank> decode(std::string_view);
template std::optional<FromObserver> decode(std::string_view);
template std::string encode(const WriterJob&);
template std::optional<WriterJob> decode(std::string_view);
template std::string encode(const FromWriter&);
template std::optional<FromWriter> decode(std::string_view);

}  // namespace supervise::supervisor
