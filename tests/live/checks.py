"""Assertions that print the value that they found, and end the run if it is wrong."""

import time
from collections.abc import Callable


class Failure(Exception):
    """An error that ends the run. Its message is shown to the user."""


class NoAnswer(Failure):
    """A node did not answer. That is not a failure while the suite is still waiting for it."""


def say(text: str) -> None:
    print(f"[{time.strftime('%H:%M:%S')}] {text}", flush=True)


def expect(subject: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{subject} is {found!r}, not {wanted!r}")
    say(f"ok: {subject} is {found!r}")


def expect_within(seconds: int, subject: str, read: Callable[[], object], wanted: object) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = read()
        except NoAnswer as error:
            found = error
        if found == wanted or time.monotonic() > deadline:
            return expect(subject, found, wanted)
        time.sleep(3)
