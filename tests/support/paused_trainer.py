"""The Hugging Face example, held in step 5 of its first attempt until it has been told to stop.

Each rank of a Trainer decides for itself when to stop. The pause has them all decide on one step.
"""

import os
import time

from huggingface_trainer import build_trainer, train
from transformers import TrainerCallback
from transformers.trainer_jit_checkpoint import JITCheckpointCallback


class Pause(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print(f"begins after step {state.global_step}")

    def on_optimizer_step(self, args, state, control, **_):
        if state.global_step == 4 and os.environ["GANGLINE_ATTEMPT"] == "1":
            print("paused")
            while not stopper.jit_manager.is_checkpoint_requested:
                time.sleep(0.02)


trainer = build_trainer()
(stopper,) = (c for c in trainer.callback_handler.callbacks if isinstance(c, JITCheckpointCallback))
trainer.add_callback(Pause())
train(trainer)
