"""An ordinary Hugging Face Trainer script, which saves when it is stopped and resumes from there.

gangline run --gpus 2 --preemptible --grace 2m -- python examples/huggingface_trainer.py \
    --output_dir /shared/run --enable_jit_checkpoint --max_steps 100
"""

import hashlib
import os

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


def build_trainer() -> Trainer:
    (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    set_seed(arguments.seed)
    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    counting = (torch.randint(32, (512, 1)) + torch.arange(8)) % 32
    dataset = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
    return Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=dataset)


def train(trainer: Trainer) -> None:
    arguments = trainer.args
    resuming = os.path.isdir(arguments.output_dir)
    checkpoint = get_last_checkpoint(arguments.output_dir) if resuming else None
    print(f"starting from {checkpoint or 'scratch'}")
    trainer.train(checkpoint)
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    digest = hashlib.sha256(weights.detach().cpu().numpy().tobytes()).hexdigest()[:16]
    print(f"rank {arguments.process_index} of {arguments.world_size} ends with weights {digest}")


if __name__ == "__main__":
    train(build_trainer())
