# Teaches a small chat model to answer as a ship's captain. The 48 chats in captain.jsonl are model-written.
# From the folder that holds examples/:  braid train examples/captain.yaml --output-dir out
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: examples/captain.jsonl
lora_r: 16
learning_rate: 1e-3
global_batch_size: 4
num_train_epochs: 3
