"""Hugging Face's Trainer: trainer_fit.py FOLDER [own_hook | resume]."""

import sys
import time

import torch
import transformers
from common import report

LENGTH = 16


class Texts(torch.utils.data.Dataset):
    def __init__(self, count, delay_s):
        self.tokens, self.delay_s = torch.randint(100, (count, LENGTH)), delay_s

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        time.sleep(self.delay_s)
        return {"input_ids": self.tokens[index], "labels": self.tokens[index]}


transformers.set_seed(0)
config = transformers.GPT2Config(
    vocab_size=100, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
model = transformers.GPT2LMHeadModel(config)
callbacks = []
if "own_hook" in sys.argv:
    import stepscope

    callbacks.append(stepscope.transformers.Callback("named-by-script"))
trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        sys.argv[1],
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        eval_strategy="steps",
        eval_steps=15,
        save_steps=25,
        use_cpu=True,
        disable_tqdm=True,
    ),
    train_dataset=Texts(160, 0.006),
    eval_dataset=Texts(10, 0.03),
    callbacks=callbacks,
)
trainer.train(f"{sys.argv[1]}/checkpoint-25" if "resume" in sys.argv else None)
report(trainer.state.global_step, model)
