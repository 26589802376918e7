import os

# An error that no reader foresaw must fail a test, and not pass as "its structure is damaged".
os.environ["TENSORFERRY_TRACEBACK"] = "1"
