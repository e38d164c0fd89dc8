#include "oss/traffic.h"

Sheen__Traffic *traffic_report(struct ost *ost)
{
	return NULL;
}

void traffic_free(struct ost *ost)
{
}
