/* Bounding the work that rings have in flight. */
#include "client-fuse/rings/state.h"

#define SHARE_BYTES (64 * KIB)
#define LEAST_SHARES 2
/* So a ring has 256 small steps in flight, or 32 MiB. */
#define RING_SHARES 512
#define USER_SHARES 4096
#define MOUNT_SHARES 16384

unsigned shares_for(uint64_t bytes)
{
	return max_u64(min_u64(bytes, CORE_MAX_IO) / SHARE_BYTES, LEAST_SHARES);
}

static bool try_to_take(struct user_ring *ring, unsigned shares)
{
	size_t leeway = ring->job->shares + shares <= RING_SHARES ? 2 : 1;

	if (ring->shares && (ring->shares + shares > RING_SHARES ||
			     ring->user->used.shares + shares > leeway * USER_SHARES ||
			     ring->rings->used.shares + shares > leeway * MOUNT_SHARES))
		return false;
	ring->shares += shares;
	ring->job->shares += shares;
	ring->user->used.shares += shares;
	ring->rings->used.shares += shares;
	return true;
}

MAY_WAIT void shares_take(struct user_ring *ring, unsigned shares)
{
	monitor_enter(&ring->rings->monitor);
	while (!try_to_take(ring, shares))
		waitq_wait(&ring->changed, NEVER);
	monitor_leave(&ring->rings->monitor);
}

void shares_return(struct user_ring *ring, unsigned shares)
{
	struct rings *rings = ring->rings;

	monitor_enter(&rings->monitor);
	ring->shares -= shares;
	ring->job->shares -= shares;
	ring->user->used.shares -= shares;
	rings->used.shares -= shares;
	waitq_wake_all(&ring->changed);
	monitor_leave(&rings->monitor);
}

struct spreading {
	struct user_ring *ring;
	unsigned shares;
	void (*work)(void *);
	void *arg;
};

static MAY_WAIT int help(void *arg)
{
	const struct spreading *spreading = arg;

	spreading->work(spreading->arg);
	shares_return(spreading->ring, spreading->shares);
	return 0;
}

MAY_WAIT void shares_spread(struct user_ring *ring, size_t helpers, unsigned shares,
			    void (*work)(void *), void *arg)
{
	struct spreading spreading = { ring, shares, work, arg };
	struct group group;

	group_init(&group, 0);
	if (helpers) {
		monitor_enter(&ring->rings->monitor);
		while (helpers-- && try_to_take(ring, shares))
			group_spawn(&group, help, &spreading);
		monitor_leave(&ring->rings->monitor);
	}
	work(arg);
	group_join(&group);
}
