"""Logs standard input through one of Python's handlers: handlers.py HANDLER FILE.

The line "ping" is answered with "pong".
"""
import logging
import logging.handlers
import sys

name, path = sys.argv[1:]
handlers = {
    "plain": lambda: logging.FileHandler(path),
    "watched": lambda: logging.handlers.WatchedFileHandler(path),
    "sized": lambda: logging.handlers.RotatingFileHandler(path, maxBytes=10000, backupCount=20),
    "sized-large": lambda: logging.handlers.RotatingFileHandler(path, maxBytes=1 << 30, backupCount=3),
    "sized-small": lambda: logging.handlers.RotatingFileHandler(path, maxBytes=1000, backupCount=3),
    "timed": lambda: logging.handlers.TimedRotatingFileHandler(path, when="S", interval=1),
    "daily": lambda: logging.handlers.TimedRotatingFileHandler(path, when="D"),
}
logging.basicConfig(handlers=[handlers[name]()], format="%(message)s", level=logging.INFO)
for line in sys.stdin:
    if line == "ping\n":
        print("pong", flush=True)
    else:
        logging.info(line.rstrip("\n"))
