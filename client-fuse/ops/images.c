#include "client-fuse/ops/images.h"

/* Each holds one request's bytes at most. */
#define MOST_KEPT 64

struct kept_image {
	struct list in_list;
	uint64_t ino;
	struct image image;
	uint8_t *copy;
};

void image_compare(const struct image *image, struct stores *stores)
{
	SCOPED(ranges) struct ranges shared = { 0 };

	ranges_add_from(&shared, &image->ranges, stores->range);
	for (size_t i = 0; i < shared.count; i++)
		stores_compare(stores, shared.at[i],
			       image->data ? image->data + (shared.at[i].start - image->start)
					   : NULL);
}

static void discard(struct kept_images *kept, struct kept_image *one)
{
	list_remove(&one->in_list);
	kept->count--;
	ranges_cleanup(&one->image.ranges);
	free(one->copy);
	free(one);
}

void images_keep_copy(struct kept_images *kept, uint64_t ino, const struct image *image)
{
	const struct ranges *ranges = &image->ranges;

	if (!ranges->count)
		return;
	if (kept->count == MOST_KEPT)
		discard(kept, container_of(kept->list.next, struct kept_image, in_list));

	struct kept_image *one = xcalloc(1, sizeof(*one));
	uint64_t start = ranges->at[0].start, end = ranges->at[ranges->count - 1].end;

	one->ino = ino;
	if (image->data)
		one->copy = xmemdup(image->data + (start - image->start), end - start);
	one->image = (struct image){ .data = one->copy, .start = start };
	ranges_add_all(&one->image.ranges, *ranges);
	list_append(&kept->list, &one->in_list);
	kept->count++;
}

void images_compare(const struct kept_images *kept, uint64_t ino, struct stores *stores)
{
	list_for_each(one, &kept->list, struct kept_image, in_list)
		if (one->ino == ino)
			image_compare(&one->image, stores);
}

void images_forget(struct kept_images *kept, uint64_t ino, struct range range)
{
	list_for_each(one, &kept->list, struct kept_image, in_list) {
		if (one->ino != ino)
			continue;
		ranges_remove(&one->image.ranges, range);
		if (!one->image.ranges.count)
			discard(kept, one);
	}
}

void images_forget_all(struct kept_images *kept)
{
	list_for_each(one, &kept->list, struct kept_image, in_list)
		discard(kept, one);
}
