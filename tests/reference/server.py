"""The other end of `client`."""

import importlib
import os
import pickle
import sys

replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # Whatever a library prints stays out of the replies.
while sys.stdin.buffer.peek():
    function, arguments = pickle.load(sys.stdin.buffer)
    module, name = function.split(".")
    pickle.dump(getattr(importlib.import_module(f"tests.reference.{module}"), name)(*arguments), replies)
    replies.flush()
