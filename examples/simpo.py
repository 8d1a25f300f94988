"""Trains with SimPO, a preference loss that Braid does not have: python examples/simpo.py MODEL CHATS OUTPUT_DIR

Each chat's answer is preferred to the one that the model gives at the start. torch differentiates the loss.
"""

import json
import sys
from pathlib import Path

import torch

import braid

BETA, MARGIN, BATCH_SIZE, EPOCHS = 2.0, 1.0, 8, 3
model, data, output_dir = sys.argv[1:]
chats = [json.loads(line) for line in Path(data).read_text().splitlines()]

with braid.Session(model=model, lora_r=16, max_length=256) as session:
    rejected = [sample.row for sample in session.sample(chats, max_tokens=32)]
    for start in list(range(0, len(chats), BATCH_SIZE)) * EPOCHS:
        rows = chats[start : start + BATCH_SIZE] + rejected[start : start + BATCH_SIZE]
        log_probs = [torch.tensor(row, requires_grad=True) for row in session.forward(rows).log_probs]
        chosen_means, rejected_means = torch.stack([row.mean() for row in log_probs]).chunk(2)
        loss = -torch.nn.functional.logsigmoid(BETA * (chosen_means - rejected_means) - MARGIN).mean()
        loss.backward()
        session.forward_backward(rows, weights=[-row.grad for row in log_probs])
        print(f"step {session.optim_step(learning_rate=2e-4).step}: loss {loss.item():.4f}")
    session.save(output_dir)
