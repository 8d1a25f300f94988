#pragma once

#include "config/import/rules.h"

// Each tool's table of keys, and its defaults where they are not Braid's.
namespace braid::config::keys {

// Those of transformers' Trainer, which the other tools build on.
KeyTable trainer();
// The switch of bf16 or fp16 is false.
void rule_out_precision(const Key& key, const std::string& type);
void read_recompute(const Key& key);
void read_optimizer(const Key& key);
void read_template_name(const Key& key);
// With the targets that PEFT takes where none are named.
void lora_by_default(Importer& importer, std::string_view tool, const std::string& alpha, const std::string& dropout);

KeyTable trl();
void fill_in_trl(Importer& importer, const Entry& file);

KeyTable axolotl();
void fill_in_axolotl(Importer& importer, const Entry& file);

KeyTable soup();
void fill_in_soup(Importer& importer, const Entry& file);

// ms-swift's and Soup's, and all of TRL's keys.
KeyTable flags();
KeyTable swift();
void fill_in_swift(Importer& importer, const Entry& file);

// `key` holds a file's name, a preset's, or the section itself.
void read_deepspeed(const Key& key);
// Where "auto" leaves a value to the trainer.
Entry with_auto_blank(Entry entry);
Action offload_device(std::string_view option);
// Of the device that the key `device` beside it names.
Action offload_path(std::string_view device);

// TRL's command passes these on to accelerate launch, where they beat its file.
constexpr std::string_view kLaunchKeys = "num_processes num_machines machine_rank main_process_ip main_process_port";
// Reads accelerate_config, if it is set, with those keys of the config.
void read_accelerate(Importer& importer, const Entry& config);
// Trainer's `fsdp`, and everyone's `fsdp_config`.
void read_fsdp_words(const Key& key);
void read_fsdp_config(const Key& key);

}  // namespace braid::config::keys
