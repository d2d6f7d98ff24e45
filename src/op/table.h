#pragma once

#include "op/op.h"

int op_find(const char *name, const struct op_ops **ops);
