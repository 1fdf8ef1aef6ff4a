"""Reads a JSON list of texts, and prints for each what Globus's own parser makes of it, or null."""

import ctypes
import json
import sys

globus = ctypes.CDLL("libglobus_rsl.so.2")
globus.globus_rsl_parse.restype = ctypes.c_void_p
globus.globus_rsl_unparse.restype = ctypes.c_char_p
globus.globus_rsl_unparse.argtypes = [ctypes.c_void_p]
trees = [globus.globus_rsl_parse(text.encode()) for text in json.load(sys.stdin)]
# It reads a list as a variable's name, and then cannot write it.
texts = [tree and (globus.globus_rsl_unparse(tree) or b"unwritable").decode() for tree in trees]
json.dump(texts, sys.stdout)
