/*
 * Allowances. A client buffers writes and logs new names, and neither can be refused later, so it
 * first gets an allowance on each account that has a limit. The MDS keeps for each a bound on what
 * the client may still add: what it has been allowed, and what it has spent and not committed. The
 * use and these promises together stay within the limit. Allowances shrink as the room does.
 *
 * When an account is short, a round has its clients give up the rest and commit, which brings in
 * their removals too. A refusal is final only after such a round, and only if the committed use
 * leaves no room. Askers try again meanwhile, so no call stays open.
 *
 * Whoever has asked at all has an allowance on the volume's account, which so lists those who may
 * have changes on their way, or believe that there is no limit. Grants and their ends are numbered
 * as leases are. All of this lives in memory: after a restart nothing limited is allowed until the
 * clients have committed what they had spent.
 */
#pragma once

#include "mds/accounts/ledger.h"

struct demand {
	struct payers payers;
	bool binds[ACCOUNT_KINDS];
	uint64_t amounts[MEASURES];
	uint64_t since; /* the sequence at which it was first made */
};

/* 0 if there is room; -EAGAIN while some may be on its way, which it sets going; or -EDQUOT. */
int allowances_judge(struct mds *mds, const struct demand *demand);

/*
 * Has the clients of a volume commit what they have done so far; for volume 0, those of all. It
 * evicts nobody, waits two seconds at most, and tells whether all have.
 */
MAY_WAIT bool allowances_collect(struct mds *mds, uint32_t volume);

/* A task. */
MAY_WAIT void allowances_run(struct mds *mds, uint64_t unused);
