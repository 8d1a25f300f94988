"""Trains a model on the best of its own answers: python examples/rejection_sampling.py MODEL QUESTIONS OUTPUT_DIR"""

import json
import sys
from pathlib import Path

import braid

BATCH_SIZE, TRIES, EPOCHS = 8, 8, 2
model, data, output_dir = sys.argv[1:]
questions = [json.loads(line) for line in Path(data).read_text().splitlines()]

with braid.Session(model=model, lora_r=16, max_length=128) as session:
    for start in list(range(0, len(questions), BATCH_SIZE)) * EPOCHS:
        asked = [row for row in questions[start : start + BATCH_SIZE] for _ in range(TRIES)]
        samples = session.sample([row["question"] for row in asked], max_tokens=10, temperature=1.0)
        # The right word alone scores 1, and a longer answer that has it scores less.
        pairs = zip(asked, samples, strict=True)
        rewards = [1 / len(sample.text.split()) if row["answer"] in sample.text else 0 for row, sample in pairs]
        best = [max(range(first, first + TRIES), key=rewards.__getitem__) for first in range(0, len(asked), TRIES)]
        kept = [samples[index].row for index in best if rewards[index] > 0]
        print(f"mean reward {sum(rewards) / len(rewards):.3f}, training on {len(kept)} answers")
        if kept:
            session.forward_backward(kept, weights=1 / session.count_labels(kept))
            session.optim_step(learning_rate=1e-3)
    session.save(output_dir)
