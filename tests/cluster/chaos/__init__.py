"""The chaos test: seeded faults on every daemon, under loads that know what they were promised.

    hosts.py     a cluster whose daemons each have a host, and the partitions between hosts
    faults.py    which faults come when, and how each is made and mended
    harm.py      which clients have been stopped or evicted: the only excuse for an error or a loss
    accounts.py  directories with one writer, and what each name in them may hold
    records.py   files to which every worker adds, by O_APPEND or under a lock
    ledger.py    a worker that keeps such accounts and records, and audits them
    load.py      runs the ledgers and the model checker, each in a process of its own
"""
