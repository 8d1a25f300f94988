#pragma once

#include <limits>
#include <span>
#include <string_view>
#include <variant>

#include "config/options.h"

namespace braid::config {

enum Command : unsigned {
  kTrain = 1 << 0,
  kEval = 1 << 1,
  kGenerate = 1 << 2,
  kData = 1 << 3,
  kMerge = 1 << 4,
  kDownload = 1 << 5,
  kDoctor = 1 << 6,
  kPlanAlone = 1 << 7,
  kMeasure = 1 << 8,
  kRecipes = 1 << 9,
  kExport = 1 << 10,
  kChat = 1 << 11,
  kServe = 1 << 12,
  kConfigAlone = 1 << 13,
  kReport = 1 << 14,
  kCompletion = 1 << 15,
  kInitAlone = 1 << 16,
  kUpload = 1 << 17,
  kSweepAlone = 1 << 18,
  kTakesNone = 0,
  // These commands accept all of train's options.
  kPlan = kPlanAlone | kTrain,
  kConfig = kConfigAlone | kTrain,
  kInit = kInitAlone | kTrain,
  kSweep = kSweepAlone | kTrain,
  kAnyCommand = ~0U,
};

template <typename... Types>
using MemberOfOptions = std::variant<Types Options::*...>;
using OptionField = MemberOfOptions<bool, int64_t, double, std::string, std::optional<int64_t>, std::optional<double>,
                                    std::optional<std::string>, std::vector<std::string>, JsonText, Interval,
                                    std::optional<bool>, SwitchOrWord, ByteSize, std::optional<Duration>>;

// Constraints on a value, beyond its type.
struct Allowed {
  double least = 0;
  double below = std::numeric_limits<int32_t>::max();
  std::optional<double> most{};  // an upper bound that is itself allowed
  std::vector<std::string> choices{};
  bool verbatim = false;  // the list holds text and not paths, so ~ is not expanded
};

// One row of the table, from which come the flag, the YAML key, the help and the reference page.
struct Option {
  std::string_view name;
  OptionField field;
  unsigned commands;
  std::string_view help;
  Allowed allowed{};

  template <typename Type>
  bool has_type() const {
    return std::holds_alternative<Type Options::*>(field);
  }
  bool is_switch() const { return has_type<bool>() || has_type<std::optional<bool>>() || has_type<SwitchOrWord>(); }
  bool is_list() const { return has_type<std::vector<std::string>>(); }
  std::string flag() const;  // --max-length
};

struct OptionArea {
  std::string_view name;
  bool decides_result;  // its options affect the result, so a run cannot be resumed with other values
  std::vector<Option> options;
};

// This area's options only say where other options are read from, so the record of a run omits them.
constexpr std::string_view kOtherToolsArea = "Other tools' files";

// A task takes those of this area's options that its row in the table of tasks lists.
constexpr std::string_view kPostTrainingArea = "Post-training";

std::span<const OptionArea> option_table();
const OptionArea& area_named(std::string_view name);

// Both look up an option, spelled max_length or max-length. If `command` has no such option, the first returns null,
// and the second throws an InputError that starts with `origin`.
const Option* option_if_any(std::string_view name, Command command);
const Option& find_option(std::string_view name, Command command, std::string_view origin);

std::vector<const Option*> options_of(Command command);
std::vector<std::string> option_names(Command command);
std::string with_underscores(std::string_view name);

}  // namespace braid::config
