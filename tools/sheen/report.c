#include "tools/sheen/report.h"

void report_print(json_t *report)
{
	json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
	putchar('\n');
	json_decref(report);
}
