# LoRA of Gemma 4 E2B on one 24 GB card, with its per-layer embeddings left on disk
# Hardware: 1xRTX4090
# The dimensions that an offline plan uses are not from the model's published config.
# For data with reasoning, add --chat-template-kwargs '{"enable_thinking": true}'.
model: google/gemma-4-E2B-it
max_length: 4096
global_batch_size: 16
num_train_epochs: 2
learning_rate: 2e-4
lr_scheduler_type: cosine
warmup_ratio: 0.03
lora_r: 16
lora_alpha: 32
