/*
 * Believable answers of an MDS and of its OSTs, for a client. A name leads to the inode whose
 * number is its first byte: a directory if that is odd, else a file of zeros. Names from 'x' on are
 * absent.
 */
#pragma once

#include "lnet/lnet.h"

#define STAND_IN_PORT 1

void stand_in_reset(void);
/* The next call in the session fails as after a restart of the MDS, which has a new epoch. */
void stand_in_restart(void);
uint64_t stand_in_epoch(void);
uint64_t stand_in_next_sequence(void);

/* For message_free; NULL stands for an empty reply. */
ProtobufCMessage *stand_in_answer(const struct lnet_request *request);
