"""Jobs of one process that hang: `hanging_jobs.py JOB`. ranks_jobs.py tells of $FOLDER."""

import os
import sys
import threading
import time
from pathlib import Path

import stepscope

FAULT_STEP = 50
FOLDER = Path(os.environ.get("FOLDER", ""))


def wait_for_go(model):
    (FOLDER / f"{model}.ready").touch()
    while not (FOLDER / f"{model}.go").exists():
        time.sleep(0.1)


def note_fault(model):
    (FOLDER / f"{model}.fault").write_text(str(time.time()))


def tensorflow():
    import keras
    import numpy

    class Upload(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            time.sleep(0.1)
            if batch == FAULT_STEP:
                note_fault("tensorflow")
                threading.Event().wait()  # The fault of tensorflow.

    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    wait_for_go("tensorflow")
    callbacks = [stepscope.keras.Callback("tensorflow"), Upload()]
    model.fit(numpy.ones([100, 8]), numpy.ones(100), 1, callbacks=callbacks, verbose=0)


def jax():
    import jax.experimental

    def log(step):
        time.sleep(0.1)
        if step == FAULT_STEP:
            note_fault("jax")
            time.sleep(3600)  # The fault of jax.

    @jax.jit
    def train_step(step):
        jax.experimental.io_callback(log, None, step)
        return step + 1

    wait_for_go("jax")
    profiler = stepscope.Profiler("jax")
    for step in range(100):
        with profiler.step():
            train_step(step).block_until_ready()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
