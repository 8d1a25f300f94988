#pragma once

#include <functional>
#include <map>

#include "base/files.h"
#include "base/json.h"

namespace braid::model {

struct LoraShape {
  int64_t rank;
  double scale;

  bool operator==(const LoraShape&) const = default;
};

// Which modules have LoRA or are trained whole, by PEFT's rules. Modules go by their full names, such as
// model.layers.0.mlp.up_proj.
class AdapterConfig {
 public:
  // From the fields of an adapter_config.json. One that is set and not implemented is refused by name.
  AdapterConfig(Json fields, const std::string& origin);

  const Json& fields() const { return fields_; }

  bool adapts(const std::string& module) const;
  bool saves(const std::string& module) const;
  int64_t rank(const std::string& module) const;
  double scale(const std::string& module) const;
  // Of a parameter that has a matrix for each expert, if it is adapted: by its own name, or by those of the projections
  // that it fuses. Their ranks then add up.
  std::optional<LoraShape> of_experts(const std::string& parameter, const std::vector<const char*>& fused) const;
  // The tokens whose rows of this embedding or head are trained, in the order of those rows in the file.
  std::vector<int64_t> token_ids(const std::string& module) const;
  double dropout() const { return dropout_; }
  bool is_dora() const { return is_dora_; }

 private:
  using Matcher = std::function<bool(const std::string&)>;
  using Exceptions = std::vector<std::pair<Matcher, double>>;

  double scale_of(double alpha, int64_t rank) const;

  Json fields_;
  Matcher targeted_;
  Matcher excluded_;
  std::vector<std::string> parameters_;
  std::vector<std::string> saved_;
  std::vector<int64_t> layers_;
  std::map<std::string, std::vector<int64_t>> token_ids_;
  int64_t rank_;
  double alpha_;
  Exceptions ranks_;
  Exceptions alphas_;
  bool rank_stabilised_;
  bool is_dora_;
  double dropout_;
};

// Whether `name` is the module, or the end of its name from a dot on.
bool names_module(std::string_view name, std::string_view module);
// Whether `name` names the module, or one that it lies in.
bool holds_module(std::string_view name, std::string_view module);

}  // namespace braid::model
