#include "client-fuse/core/places.h"

#include "common/checksum.h"

static struct node *occupant(struct node *dir, ProtobufCBinaryData name)
{
	return tree_item(
		tree_find(&dir->core->places, dir->node.key, checksum(name.data, name.len)),
		struct node, place);
}

void places_forget(struct node *node)
{
	if (node->place.key)
		tree_remove(&node->core->places, &node->place);
	node->place.key = 0;
}

void places_note(struct node *dir, ProtobufCBinaryData name, struct node *found)
{
	struct node *earlier = occupant(dir, name);

	if (earlier == found)
		return;
	if (earlier)
		places_forget(earlier);
	if (!found || !found->record || !S_ISDIR(found->record->mode))
		return;
	places_forget(found);
	found->place.key = dir->node.key;
	found->place.subkey = checksum(name.data, name.len);
	tree_insert(&dir->core->places, &found->place);
}

uint64_t places_find(struct node *dir, ProtobufCBinaryData name)
{
	const struct node *found = occupant(dir, name);

	return found ? found->node.key : 0;
}

void places_follow(struct node *from, struct node *to, const Sheen__Rename *rename)
{
	struct node *moved = occupant(from, rename->name), *other = occupant(to, rename->new_name);

	places_note(from, rename->name, rename->exchange ? other : NULL);
	places_note(to, rename->new_name, moved);
}
