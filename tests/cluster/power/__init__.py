"""Power cuts. A cluster runs once in the guest, on a drive that logs every write and flush. This
machine then rebuilds the drive as any cut would have left it, and starts the cluster on that.

    drive.py      how the targets lie on the drive, and what is run on them
    record.py     the program for the guest
    write_log.py  reads the log of dm-log-writes, and replays it to a cut
"""
