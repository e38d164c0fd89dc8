#include "client-fuse/core/directory.h"

#include "client-fuse/core/node.h"
#include "common/checksum.h"
#include "proto/change.h"

/* A name or a page. */
struct memory {
	struct tree_node node; /* a name's hash and this address; or a page's cookie */
	struct list in_list;   /* the child's names; or else the core's, oldest first */
	struct node *dir, *child;
	Sheen__ReaddirReply *page;
	size_t length;
	uint8_t name[];
};

static struct memory *memory_of(struct tree_node *node)
{
	return tree_item(node, struct memory, node);
}

static size_t weight_of(const struct memory *memory)
{
	return memory->child ? 0 : 1 + (memory->page ? memory->page->n_entries : 0);
}

static void drop(struct memory *memory)
{
	struct directory *directory = &memory->dir->directory;

	memory->dir->core->remembered_count -= weight_of(memory);
	tree_remove(memory->page ? &directory->pages : &directory->names, &memory->node);
	list_remove(&memory->in_list);
	message_free(memory->page);
	free(memory);
}

static void drop_all(struct tree *tree)
{
	struct memory *memory;

	while ((memory = memory_of(tree_first(tree))))
		drop(memory);
}

static void add(struct tree *tree, struct memory *memory)
{
	struct core *core = memory->dir->core;

	tree_insert(tree, &memory->node);
	list_append(memory->child ? &memory->child->names : &core->remembered, &memory->in_list);
	core->remembered_count += weight_of(memory);
	list_for_each(oldest, &core->remembered, struct memory, in_list) {
		if (core->remembered_count <= core->settings->client_cached_names)
			break;
		drop(oldest);
	}
}

static struct memory *refresh(struct memory *memory)
{
	if (memory && !memory->child) {
		list_remove(&memory->in_list);
		list_append(&memory->dir->core->remembered, &memory->in_list);
	}
	return memory;
}

static struct memory *find_name(struct node *dir, ProtobufCBinaryData name)
{
	uint64_t hash = checksum(name.data, name.len);

	for (struct memory *memory = memory_of(tree_ceil(&dir->directory.names, hash, 0));
	     memory && memory->node.key == hash; memory = memory_of(tree_next(&memory->node)))
		if (memory->length == name.len && !memcmp(memory->name, name.data, name.len))
			return memory;
	return NULL;
}

enum name_state directory_find(struct node *dir, ProtobufCBinaryData name, struct node **child)
{
	const struct memory *memory = refresh(find_name(dir, name));

	*child = memory ? memory->child : NULL;
	if (*child)
		return NAME_FOUND;
	return memory || dir->directory.complete ? NAME_ABSENT : NAME_UNKNOWN;
}

void directory_set(struct node *dir, ProtobufCBinaryData name, struct node *child)
{
	struct memory *memory = find_name(dir, name);

	if (memory)
		drop(memory);
	if (!child && dir->directory.complete)
		return;
	memory = xmalloc(sizeof(*memory) + name.len);
	*memory = (struct memory){ .dir = dir, .child = child, .length = name.len };
	memory->node.key = checksum(name.data, name.len);
	memory->node.subkey = (uintptr_t)memory;
	memcpy(memory->name, name.data, name.len);
	add(&dir->directory.names, memory);
}

void directory_forget(struct node *dir, ProtobufCBinaryData name)
{
	struct memory *memory = find_name(dir, name);

	dir->directory.complete = false;
	if (memory)
		drop(memory);
}

void directory_forget_child(struct node *node)
{
	list_for_each(memory, &node->names, struct memory, in_list) {
		memory->dir->directory.complete = false;
		drop(memory);
	}
}

void directory_forget_listing(struct node *dir)
{
	drop_all(&dir->directory.pages);
}

void directory_forget_all(struct node *dir)
{
	dir->directory.leased = dir->directory.complete = false;
	drop_all(&dir->directory.names);
	directory_forget_listing(dir);
}

const Sheen__ReaddirReply *directory_find_page(struct node *dir, uint64_t cookie)
{
	const struct memory *memory =
		refresh(memory_of(tree_find(&dir->directory.pages, cookie, 0)));

	/* This client may have moved the directory. */
	return memory && dir->record && memory->page->parent == inode_parent(dir->record)
		       ? memory->page
		       : NULL;
}

void directory_keep_page(struct node *dir, uint64_t cookie, const Sheen__ReaddirReply *page)
{
	struct memory *memory = memory_of(tree_find(&dir->directory.pages, cookie, 0));

	if (memory)
		drop(memory);
	memory = xmalloc(sizeof(*memory));
	*memory = (struct memory){ .node.key = cookie,
				   .dir = dir,
				   .page = message_copy(&page->base) };
	add(&dir->directory.pages, memory);
}

void directory_begin_change(struct node *dir, ProtobufCBinaryData name)
{
	dir->directory.changing++;
	directory_forget(dir, name);
	directory_forget_listing(dir);
}

void directory_end_change(struct node *dir)
{
	dir->directory.changing--;
	dir->directory.changes++;
}

bool directory_is_unchanged(const struct node *dir, uint64_t before)
{
	return !dir->directory.changing && dir->directory.changes == before;
}
