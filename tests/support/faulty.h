#pragma once

enum { FATAL_ALPHA = 666, ENDLESS_ALPHA = 777 };
