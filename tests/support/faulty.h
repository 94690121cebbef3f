#pragma once

enum { FATAL_ALPHA = 666 };
