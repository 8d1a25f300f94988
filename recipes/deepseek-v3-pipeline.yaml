# 4-bit LoRA of DeepSeek-V3, in a pipeline of four sharded stages
# Hardware: 32xH100
model: deepseek-ai/DeepSeek-V3
max_length: 4096
global_batch_size: 128
num_train_epochs: 1
learning_rate: 5e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
quantize: nf4
recompute: true
pipeline_stages: 4
expert_parallel: 8
