/*
 * What a client remembers of a directory under its lease: names, absent names and pages of the
 * listing. A name is kept for as long as its node lives; the rest is bounded by
 * client.cached_names.
 */
#pragma once

#include "client-fuse/core/state.h"

struct node;

/* A zeroed one is empty. */
struct directory {
	struct tree names, pages;
	bool leased;
	bool complete;	 /* every name that it has is in `names` */
	size_t covering; /* nodes */
	/* This client's own changes, of which the MDS does not tell it. */
	unsigned changing;
	uint64_t changes;
};

enum name_state {
	NAME_UNKNOWN,
	NAME_ABSENT,
	NAME_FOUND
};

/* Sets *child, with no reference, if the name is found. */
enum name_state directory_find(struct node *dir, ProtobufCBinaryData name, struct node **child);
/* @child is NULL for a name that is absent. */
void directory_set(struct node *dir, ProtobufCBinaryData name, struct node *child);
void directory_forget(struct node *dir, ProtobufCBinaryData name);
/* Forgets the names that lead to @node. */
void directory_forget_child(struct node *node);
void directory_forget_listing(struct node *dir);
/* Ends the lease on the names. */
void directory_forget_all(struct node *dir);

/* The page that follows @cookie, or NULL. It is valid until the caller waits. */
const Sheen__ReaddirReply *directory_find_page(struct node *dir, uint64_t cookie);
void directory_keep_page(struct node *dir, uint64_t cookie, const Sheen__ReaddirReply *page);

/* Both go around a call that has the MDS change the name. */
void directory_begin_change(struct node *dir, ProtobufCBinaryData name);
void directory_end_change(struct node *dir);
/* Whether an answer may be kept that was asked for when `changes` had the value @before. */
bool directory_is_unchanged(const struct node *dir, uint64_t before);
