"""Locks for objects that change. They are kept here, so that their owners can be pickled."""

import os
import threading
import weakref

_LOCKS: "weakref.WeakKeyDictionary[object, threading.RLock]" = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # a child has none of the threads that would release them
    os.register_at_fork(after_in_child=_LOCKS.clear)


def lock_of(owner: object) -> "threading.RLock":
    """Return the re-entrant lock of one object."""
    return _LOCKS.setdefault(owner, threading.RLock())
