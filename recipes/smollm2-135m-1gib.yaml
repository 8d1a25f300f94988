# All of SmolLM2-135M in 1 GiB, with its state on disk
# Hardware: laptop
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_length: 1024
global_batch_size: 8
num_train_epochs: 3
learning_rate: 5e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
memory_limit: 1GiB
