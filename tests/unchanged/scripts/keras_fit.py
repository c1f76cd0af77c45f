"""Keras's fit, on the backend that $KERAS_BACKEND names."""

import hashlib
import json
import time

import keras
import numpy as np

keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(size, name=name) for name, size in (("first", 1024), ("wide", 1024))]
model = keras.Sequential([keras.Input([64]), *layers, keras.layers.Dense(1, name="last")])
model.compile("sgd", "mae")
features = np.random.rand(1000, 64).astype("float32")
pause = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.001))
model.fit(features, features[:, 0], 32, 2, 0, [pause], validation_split=0.1)
digest = hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights()))
print(json.dumps({"steps": int(model.optimizer.iterations), "digest": digest.hexdigest()}))
