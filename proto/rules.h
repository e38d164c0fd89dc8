/* What the rules of fair service mean, for the tool that reads them and for those who keep them. */
#pragma once

#include "common/flows.h"
#include "proto/ops.h"

#define RULES_MAX 1024
#define RULES_DEFAULT_WEIGHT 100
#define RULES_MAX_WEIGHT 10000
#define RULES_LEAST_BANDWIDTH (64 * KIB)
#define RULES_MAX_BANDWIDTH (1024 * TIB)
#define RULES_MAX_OPERATIONS 1000000000
/* The most that one Allow buys. */
#define RULES_MAX_PURCHASE (4 * GIB)

/* Checks rules[@index], in itself and against those before it. The error does not say which. */
int rules_check(Sheen__Rule *const *rules, size_t index, struct error *error);
/* A key that is confined to a volume meets only the rules that name its volume. */
bool rule_matches(const Sheen__Rule *rule, const struct flow_name *name);
/* As "job 17, user 1000: weight 200, bandwidth 1G". The caller frees it. */
char *rule_describe(const Sheen__Rule *rule);

/*
 * The weight that applies to a flow, and the number of its party: the flows that share that weight.
 * A job's rule comes before a user's, that before a volume's, and that before the volume's share.
 * Parties count from 1 to rules_parties; 0 is a flow that stands alone.
 */
uint32_t rules_weight(const Sheen__Rules *rules, const struct flow_name *name, size_t *party);

static inline size_t rules_parties(const Sheen__Rules *rules)
{
	return rules->n_rules + rules->n_shares;
}

/* The place of @volume among the shares, or where it would go. */
size_t rules_seek_share(const Sheen__Rules *rules, uint32_t volume);

/*
 * The inode that a request to the MDS is about, if it is an operation: something that a user asked
 * for. 0 for all else, such as the calls by which a client flushes, renews and gives back.
 */
uint64_t rules_subject(enum opcode opcode, const void *request);
uint64_t rules_subject_of_entry(const Sheen__LogEntry *entry);
