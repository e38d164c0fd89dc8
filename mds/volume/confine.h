/* What a tenant's key reaches: its own volume with that volume's snapshots, and nothing else. */
#pragma once

#include "mds/txn.h"

/*
 * -ESTALE, as if there were no such inode, if the request names one outside its key's volume. That
 * may be one of a deleted snapshot, which a client can still hold. So the calls that give things up
 * are let through, and those that claim them again must pass over what confine_allows does not.
 */
int confine_request(const struct txn *txn);
bool confine_allows(const struct txn *txn, uint64_t ino);
/* Takes out of the reply what it says of the directory in which that volume lies. */
void confine_reply(const struct txn *txn);
/* The inode that a request is about, or the directory in which it looks; 0 if it has neither. */
uint64_t confine_subject(const struct lnet_request *request);
