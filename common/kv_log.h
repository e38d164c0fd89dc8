/* A check of RocksDB's logs for damage that it would pass over. Private to common/. */
#pragma once

#include "common/base.h"

/*
 * -EUCLEAN if a write-ahead log or manifest in @dir is damaged. Changes nothing but to cut off a
 * last batch that was never wholly written.
 */
int kv_log_check(const char *dir, struct error *error);
