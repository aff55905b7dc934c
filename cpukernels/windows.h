// The windows of SHORT4: the 256 values that the scales of one row can have. kernels.h has their layout.
#ifndef CK_WINDOWS_H
#define CK_WINDOWS_H

#include <math.h>
#include <string.h>

#include "kernels.h"

static inline uint32_t ck_bits_of(float x) {
	uint32_t bits;
	memcpy(&bits, &x, sizeof bits);
	return bits;
}

// Returns the finest window that reaches from one scale to another, given their bits, or else the coarsest.
static inline uint16_t ck_window_between(uint32_t least, uint32_t most) {
	int shift = 0;
	while (shift < 3 && (most - least) >> (CK_WINDOW_SHIFT + shift) > 255) shift++;
	return least >> CK_WINDOW_SHIFT << 2 | shift;
}

// Returns a scale's byte, or -1 if the window lacks it.
static inline int ck_place_in_window(uint16_t window, float scale) {
	const int shift = CK_WINDOW_SHIFT + (window & 3);
	const uint32_t above = ck_bits_of(scale) - ((uint32_t)(window >> 2) << CK_WINDOW_SHIFT);
	return above >> shift > 255 || above >> shift << shift != above ? -1 : (int)(above >> shift);
}

// Chooses the window of a row that is yet to be quantized. It ends at a scale that reaches the largest weight, and
// starts far below that of a usual group, so that a grid can pass through a small weight.
static inline uint16_t ck_window_for(const float *weights, size_t stride, int inputs, int group) {
	const float smallest = 0x1p-50f, reach = 6.5f;
	float largest = smallest;
	uint64_t logarithms = 0, groups = 0;
	for (int first = 0; first < inputs; first += group) {
		float peak = 0;
		for (int i = first; i < first + group; i++) peak = fabsf(weights[i * stride]) > peak ? fabsf(weights[i * stride]) : peak;
		if (peak > smallest) logarithms += ck_bits_of(peak / reach / 16), groups++;
		largest = peak > largest ? peak : largest;
	}
	const uint32_t most = ck_bits_of(largest / reach);
	const int shift = ck_window_between(groups ? logarithms / groups : most, most) & 3;
	return ((most >> (CK_WINDOW_SHIFT + shift)) - 255) << shift << 2 | shift;
}

#endif
