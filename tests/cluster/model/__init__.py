"""The model checker: seeded random calls from several clients, and what they must return.

One call at a time, compared with a local file system that is given the same calls:

    calls.py       what each call does, and what of its result counts
    workload.py    which call comes next
    sequential.py  runs and compares them; `Checker.run` also serves as a load for other tests
    volumes.py     the same with snapshots, restores and migrations among the calls

All clients at once, checked for an order in which the calls could have happened:

    racing.py      makes the calls and records their history
    rules.py       the steps of each call, on a file system in memory
    history.py     searches for the order

shrink.py shortens the failures of both.
"""
