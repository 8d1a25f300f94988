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

// Decides by PEFT's rules which modules get LoRA and which are fully trained. Modules are given by their full names,
// such as model.layers.0.mlp.up_proj.
class AdapterConfig {
 public:
  // Takes the fields of an adapter_config.json. A field that is set but not implemented is an error that names it.
  AdapterConfig(Json fields, const std::string& origin);

  const Json& fields() const { return fields_; }

  bool adapts(const std::string& module) const;
  bool saves(const std::string& module) const;
  int64_t rank(const std::string& module) const;
  double scale(const std::string& module) const;
  // Returns the LoRA shape of a fused expert parameter, if it is adapted. It may be targeted by its own name, or by the
  // names of the projections that it fuses, whose ranks then add up.
  std::optional<LoraShape> of_experts(const std::string& parameter, const std::vector<std::string>& fused) const;
  // Returns the token ids whose rows of this embedding or head are trained, in the order of those rows in the file.
  std::vector<int64_t> token_ids(const std::string& module) const;
  double dropout() const { return dropout_; }
  bool is_dora() const { return is_dora_; }

 private:
  using Matcher = std::function<bool(const std::string&)>;
  using PatternOverrides = std::vector<std::pair<Matcher, double>>;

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
  PatternOverrides ranks_;
  PatternOverrides alphas_;
  bool rank_stabilised_;
  bool is_dora_;
  double dropout_;
};

// Whether `name` is the module's full name, or a suffix of it that follows a dot.
bool names_module(std::string_view name, std::string_view module);
// Whether `name` names the module or one of its parents.
bool holds_module(std::string_view name, std::string_view module);
// Whether the module has one of the names that architectures give their token embedding.
bool is_embedding(std::string_view module);

}  // namespace braid::model
