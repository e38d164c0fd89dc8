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
	uint64_t logged;
	bool exists; /* though it has no child */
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

static void unlist(struct memory *memory)
{
	memory->dir->core->remembered_count -= weight_of(memory);
	list_remove(&memory->in_list);
}

static void lose_track(struct directory *directory)
{
	directory->complete = false;
	directory->forgets++;
}

static void drop(struct memory *memory)
{
	struct directory *directory = &memory->dir->directory;

	if (memory->exists)
		lose_track(directory);
	directory->lost_logged = max_u64(directory->lost_logged, memory->logged);
	unlist(memory);
	tree_remove(memory->page ? &directory->pages : &directory->names, &memory->node);
	message_free(memory->page);
	free(memory);
}

static void drop_all(struct tree *tree)
{
	struct memory *memory;

	while ((memory = memory_of(tree_first(tree))))
		drop(memory);
}

/* This may drop it. */
static void enlist(struct memory *memory)
{
	struct core *core = memory->dir->core;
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
	if (memory)
		return memory->exists ? NAME_UNKNOWN : NAME_ABSENT;
	return dir->directory.complete && !name_is_shelf(dir->node.key, name) ? NAME_ABSENT
									      : NAME_UNKNOWN;
}

uint64_t directory_last_logged(struct node *dir, ProtobufCBinaryData name)
{
	const struct memory *memory = find_name(dir, name);

	return max_u64(dir->directory.lost_logged, memory ? memory->logged : 0);
}

/* The name's memory, on no list. */
static struct memory *open_name(struct node *dir, ProtobufCBinaryData name, struct memory *memory)
{
	if (memory) {
		unlist(memory);
		return memory;
	}
	memory = xmalloc(sizeof(*memory) + name.len);
	*memory = (struct memory){ .dir = dir, .length = name.len };
	memory->node.key = checksum(name.data, name.len);
	memory->node.subkey = (uintptr_t)memory;
	memcpy(memory->name, name.data, name.len);
	tree_insert(&dir->directory.names, &memory->node);
	return memory;
}

void directory_set(struct node *dir, ProtobufCBinaryData name, struct node *child, uint64_t logged)
{
	struct memory *memory = open_name(dir, name, find_name(dir, name));

	memory->child = child;
	memory->exists = child;
	memory->logged = logged;
	enlist(memory);
	directory_forget_listing(dir);
}

struct directory_moment directory_now(const struct node *dir)
{
	return (struct directory_moment){ dir->directory.calls, dir->core->landed };
}

static bool has_called_since(const struct node *dir, struct directory_moment moment)
{
	return dir->directory.changing || dir->directory.calls != moment.calls;
}

bool directory_learn(struct node *dir, ProtobufCBinaryData name, enum name_state state,
		     struct node *child, struct directory_moment asked)
{
	struct memory *memory = find_name(dir, name);

	if (has_called_since(dir, asked) || dir->directory.lost_logged > asked.landed)
		return false;
	if (memory && (memory->logged > asked.landed || (state == NAME_UNKNOWN && memory->exists)))
		return true;
	memory = open_name(dir, name, memory);
	memory->child = child;
	memory->exists = state != NAME_ABSENT;
	enlist(memory);
	return true;
}

void directory_forget(struct node *dir, ProtobufCBinaryData name)
{
	struct memory *memory = find_name(dir, name);

	lose_track(&dir->directory);
	if (memory)
		drop(memory);
}

void directory_forget_child(struct node *node)
{
	for (struct memory *memory; (memory = list_first(&node->names, struct memory, in_list));) {
		unlist(memory);
		memory->child = NULL;
		enlist(memory);
	}
}

void directory_for_each_child(struct node *dir, void (*visit)(struct node *child))
{
	for (struct tree_node *at = tree_first(&dir->directory.names); at; at = tree_next(at))
		if (memory_of(at)->child)
			visit(memory_of(at)->child);
}

void directory_forget_listing(struct node *dir)
{
	drop_all(&dir->directory.pages);
}

void directory_forget_all(struct node *dir)
{
	dir->directory.leased = false;
	lose_track(&dir->directory);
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

void directory_keep_page(struct node *dir, uint64_t cookie, const Sheen__ReaddirReply *page,
			 struct directory_moment asked)
{
	struct memory *memory = memory_of(tree_find(&dir->directory.pages, cookie, 0));

	if (has_called_since(dir, asked) || dir->logged > asked.landed)
		return;
	if (memory)
		drop(memory);
	memory = xmalloc(sizeof(*memory));
	*memory = (struct memory){ .node.key = cookie,
				   .dir = dir,
				   .page = message_copy(&page->base) };
	tree_insert(&dir->directory.pages, &memory->node);
	enlist(memory);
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
	dir->directory.calls++;
	lose_track(&dir->directory);
}

void directory_init(struct directory *directory)
{
	list_init(&directory->unvisited);
	list_init(&directory->visited);
}
