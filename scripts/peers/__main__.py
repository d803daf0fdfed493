"""A worker process. Each line of stdin is a JSON array of "module.function" and its keyword arguments."""

import importlib
import json
import os
import sys

results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # engines log to stdout
for line in sys.stdin:
    name, arguments = json.loads(line)
    module, function = name.split(".")
    result = getattr(importlib.import_module(f"peers.{module}"), function)(**arguments)
    print(json.dumps(result), file=results, flush=True)
