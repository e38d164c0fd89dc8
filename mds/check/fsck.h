/* The run of sheen fsck: one at a time, in a task that keeps pace with the tool that reads it. */
#pragma once

#include "mds/mds.h"

/* Answers a Fsck that came on @conn. The caller frees *reply with message_free. */
MAY_WAIT int fsck_poll(struct mds *mds, struct lnet_conn *conn, const Sheen__Fsck *in,
		       Sheen__FsckReply **reply, struct error *error);
