/*
 * Images of stale pages, by which a write-back tells the stores from the bytes that were there.
 *
 * Before Linux 6.16 an invalidation drops a clean page without waiting for its write-back, which
 * may then arrive at any time. So the latest images are kept until the kernel next fills their
 * bytes, by a read or a write, or writes them back. It fills them only after that write-back.
 */
#pragma once

#include "client-fuse/core/stores.h"

/* What the pages of @ranges hold but for later stores. */
struct image {
	struct ranges ranges;
	const uint8_t *data; /* from @start on; NULL for zeros */
	uint64_t start;
};

void image_compare(const struct image *image, struct stores *stores);

struct kept_images {
	struct list list; /* the oldest first */
	unsigned count;
};

void images_keep_copy(struct kept_images *kept, uint64_t ino, const struct image *image);
void images_compare(const struct kept_images *kept, uint64_t ino, struct stores *stores);
void images_forget(struct kept_images *kept, uint64_t ino, struct range range);
void images_forget_all(struct kept_images *kept);
