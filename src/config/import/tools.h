#pragma once

#include "config/import/rules.h"

// Each tool's table of keys, and a fill_in function for those of its defaults that differ from Braid's.
namespace braid::config::keys {

// The keys of transformers' Trainer, which the other tools build on.
KeyTable trainer();
// Handles `bf16: false` or `fp16: false`.
void rule_out_precision(const Key& key, const std::string& type);
void read_recompute(const Key& key);
void read_double_quant(const Key& key);
void read_optimizer(const Key& key);
void read_template_name(const Key& key);
// Adds a tool's LoRA defaults, with the target modules that PEFT uses when none are named.
void add_lora_defaults(Importer& importer, std::string_view tool, const std::string& alpha, const std::string& dropout);

KeyTable trl();
void fill_in_trl(Importer& importer, const Entry& file);

KeyTable axolotl();
void fill_in_axolotl(Importer& importer, const Entry& file);

KeyTable soup();
void fill_in_soup(Importer& importer, const Entry& file);

KeyTable llamafactory();
void fill_in_llamafactory(Importer& importer, const Entry& file);

// The command-line flags of ms-swift and Soup, and all of TRL's keys.
KeyTable flags();
KeyTable swift();
void fill_in_swift(Importer& importer, const Entry& file);

// `key` holds a file's name, a preset's, or the section itself.
void read_deepspeed(const Key& key);
// Blanks every "auto" value, by which a DeepSpeed config leaves a setting to the trainer.
Entry with_auto_blank(Entry entry);
Action offload_device(std::string_view option);
// Reads an NVMe path, which applies only if the sibling key named `device` is nvme.
Action offload_path(std::string_view device);

// TRL's command passes these keys on to accelerate launch, where they override the Accelerate config.
constexpr std::string_view kLaunchKeys = "num_processes num_machines machine_rank main_process_ip main_process_port";
// Reads the file that accelerate_config names, if it is set, together with the kLaunchKeys of `config`.
void read_accelerate(Importer& importer, const Entry& config);
// These read Trainer's `fsdp` key, and the `fsdp_config` key that all the tools share.
void read_fsdp_words(const Key& key);
void read_fsdp_config(const Key& key);

}  // namespace braid::config::keys
