#pragma once

#include "backend/comm/comm.h"
#include "model/hf/pretrained.h"

namespace braid::train {

// Raise this with any release that makes other tokens of the same files and options.
constexpr int kDataVersion = 1;

// What a run is: two with the same identity compute the same thing, so one may resume the other.
struct Identity {
  Json options;       // resolved
  std::string model;  // the config and a sample of each tensor, which a rank can take alone
  std::string data;
  // Earlier releases recorded none of these but a checkpoint's config, and what is null is not compared.
  Json config;
  Json weight_files;  // a hash of every tensor in each
  // These two only say why the rows differ.
  Json text_files;
  Json data_files;
  int data_version = kDataVersion;  // 0 in a record that has none
  Json given_options{};             // the names of those that the user set, or null if that is not known
  Json commits{};                   // that the hub names of the model and its base stood for, which a resume uses

  static bool is_in(const Json& record);
  static Identity from_json(const Json& record);
  Json to_json() const;

  // One line for each difference from an earlier run that makes this another run.
  std::vector<std::string> differences_from(const Identity& earlier) const;
  // One line for each difference that comes of an earlier release having read the data otherwise. The run goes on.
  std::vector<std::string> upgrades_from(const Identity& earlier) const;
};

// Every rank calls this, and reads its share of the weights. `data_files` is from describe_files.
Identity identify(const config::Options& resolved, const model::Pretrained& pretrained, const Dataset& train_rows,
                  Json data_files, comm::Comm& everyone);

// The number and hash of the rows that came from each.
Json describe_files(const Dataset& rows);

}  // namespace braid::train
