import os

# A test that names no precision is held to fp32's numbers, on every processor.
os.environ.setdefault("BURNISH_AUTO_PRECISION", "fp32")
