# LoRA of SmolLM2-135M, for a first try
# Hardware: laptop
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_length: 1024
global_batch_size: 8
num_train_epochs: 3
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
