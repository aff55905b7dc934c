// Reading the codes and grids of the integer formats, and expanding them for many rows.

INLINE vi load_zeros(const char *grid, int format, size_t lane) {
	if (format == CK_FP4) return (vi)splat_u(FP4_ZERO);
	if (format == CK_INT8) return (vi)(load_u(grid + 4 * lane) & 0xff);
	if (format == CK_SHORT4) return (vi)(load_bytes((const uint8_t *)grid + CK_PANEL + lane % 32) >> (uint32_t)(lane / 32 * 4) & 15);
	return (vi)(load_bytes((const uint8_t *)grid + 2 * CK_PANEL + lane) & 15);
}

INLINE vf load_scales(const ck_tile *t, const char *grid, int format, size_t lane) {
	if (format == CK_FP4) return (vf)(load_bytes((const uint8_t *)grid + lane) << 23) * 0.5f;
	if (format == CK_INT8) return (vf)(load_u(grid + 4 * lane) & 0xffffff00);
	if (format == CK_SHORT4) {
		const vu window = widen_halves(load_half(t->factors + 2 * lane));
		return (vf)(((window >> 2) + (load_bytes((const uint8_t *)grid + lane) << (window & 3))) << CK_WINDOW_SHIFT);
	}
	vu more = load_bytes((const uint8_t *)grid + 2 * CK_PANEL + lane) & 0xf0;
	return (vf)(widen_halves(load_half(grid + 2 * lane)) << 16 | more << 8);
}

// Returns four inputs of one vector of outputs: a rung of INT8, or one nibble of a rung of 4-bit codes.
INLINE vu load_codes(const char *w, int format, int nibble) {
	if (format == CK_INT8) return load_u(w);
	const vu codes = (load_u(w) >> 4 * nibble) & 0x0f0f0f0f;
	return format == CK_FP4 ? fp4_levels(codes) : codes;
}

// Returns the grid of a block, counted as first_block is, and prefetches a later one.
INLINE const char *grid_of(const ck_tile *t, int block, int format) {
	const int bytes = ck_grid_bytes(format);
	const char *grid = t->grid + (size_t)(block >> t->group_shift) * bytes;
	UNROLLED for (int i = 0; i < bytes; i += CK_LINE) __builtin_prefetch(grid + 4 * bytes + i);
	return grid;
}

// Every kind of tile rounds here and nowhere else, so that all give the same bits.
INLINE vf add_block(vf totals, vi sums, vf scales, vf x_scale) { return mul_add(to_float(sums), scales * x_scale, totals); }

INLINE int blocks_of(const ck_tile *t, int format) { return t->rungs * ck_rung_inputs(format) / t->block; }

// Gives each block a grid of INT8, whose 24 bits hold the scale of any format exactly.
INLINE void expand_grids(ck_tile *t, char *to, int format) {
	const int blocks = blocks_of(t, format), bytes = ck_grid_bytes(format);
	const size_t to_next_stretch = (size_t)(blocks >> t->group_shift) * bytes;
	for (int b = 0; b < blocks; b++) {
		const char *grid = t->grid + (size_t)((t->first_block + b) >> t->group_shift) * bytes;
		UNROLLED for (int i = 0; i < bytes; i += CK_LINE) __builtin_prefetch(grid + to_next_stretch + i, 0, 2);
		UNROLLED for (int lane = 0; lane < CK_PANEL; lane += LANES) {
			store_u(to + b * CK_INT8_GRID_BYTES + 4 * lane, (vu)load_scales(t, grid, format, lane) | (vu)load_zeros(grid, format, lane));
		}
	}
	t->grid = to, t->first_block = t->group_shift = 0;
}

// Turns 4-bit codes into INT8.
INLINE void widen(ck_tile *t, char *to, int format) {
	enum { RUNG = 4 * CK_PANEL };
	const char *w = t->w;
	const int rungs = t->rungs;
	expand_grids(t, to + 2 * rungs * RUNG, format);
	t->w = to, t->rungs = 2 * rungs;
	for (int rung = 0; rung < rungs; rung++, w += RUNG, to += 2 * RUNG) {
		UNROLLED for (int at = 0; at < 2 * RUNG; at += VECTOR_BYTES) store_u(to + at, load_codes(w + at % RUNG, format, at / RUNG));
	}
}
