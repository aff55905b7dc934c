// A model of the intrinsics that tile_amx.h uses, after Intel's definitions. It traps where the unit would.

static _Thread_local struct {
	struct {
		uint8_t palette, first_row, reserved[14];
		uint16_t bytes[16];
		uint8_t rows[16];
	} shapes;
	union {
		float floats[16];
		int32_t ints[16];
		uint16_t words[32];
		int8_t signed_bytes[64];
		uint8_t bytes[64];
	} data[8][16];
} unit;

HELPER void require(int condition) {
	if (!condition) __builtin_trap();
}

HELPER void require_shaped(int tile) { require(unit.shapes.palette == 1 && unit.shapes.rows[tile] > 0 && unit.shapes.bytes[tile] % 4 == 0); }

HELPER void require_product(int c, int a, int b) {
	require_shaped(c), require_shaped(a), require_shaped(b), require(c != a && c != b && a != b);
	require(unit.shapes.rows[c] == unit.shapes.rows[a] && unit.shapes.bytes[c] == unit.shapes.bytes[b] && unit.shapes.bytes[a] == 4 * unit.shapes.rows[b]);
}

MODEL void _tile_storeconfig(void *to) { memcpy(to, &unit.shapes, sizeof unit.shapes); }

MODEL void _tile_loadconfig(const void *from) {
	memset(&unit, 0, sizeof unit);
	memcpy(&unit.shapes, from, sizeof unit.shapes);
	require(unit.shapes.palette == 1 && unit.shapes.first_row == 0);
	EACH(14) require(unit.shapes.reserved[i] == 0);
	EACH(16) require(unit.shapes.rows[i] <= (i < 8 ? 16 : 0) && unit.shapes.bytes[i] <= 64 && !unit.shapes.rows[i] == !unit.shapes.bytes[i]);
}

MODEL void _tile_zero(int tile) {
	require_shaped(tile);
	memset(unit.data[tile], 0, sizeof unit.data[tile]);
}

MODEL void _tile_loadd(int tile, const void *from, size_t stride) {
	_tile_zero(tile);
	EACH(unit.shapes.rows[tile]) memcpy(&unit.data[tile][i], (const char *)from + i * stride, unit.shapes.bytes[tile]);
}

MODEL void _tile_stored(int tile, void *to, size_t stride) {
	require_shaped(tile);
	EACH(unit.shapes.rows[tile]) memcpy((char *)to + i * stride, &unit.data[tile][i], unit.shapes.bytes[tile]);
}

MODEL void _tile_dpbsud(int c, int a, int b) {
	require_product(c, a, b);
	for (int row = 0; row < unit.shapes.rows[c]; row++) {
		int32_t sums[64] = {0};
		for (int k = 0; k < unit.shapes.rows[b]; k++) EACH(64) sums[i] += unit.data[a][row].signed_bytes[4 * k + i % 4] * unit.data[b][k].bytes[i];
		EACH(unit.shapes.bytes[c]) unit.data[c][row].ints[i / 4] += sums[i];
	}
}

// The even and the odd products have their own sums, which meet before they join the total. Denormals count as
// zero. A double holds a product exactly, and has bits enough that rounding twice is as rounding once.
MODEL void _tile_dpbf16ps(int c, int a, int b) {
	require_product(c, a, b);
	double weights[16][32];
	for (int k = 0; k < unit.shapes.rows[b]; k++) EACH(32) weights[k][i] = from_bf16_word(unit.data[b][k].words[i]);
	for (int row = 0; row < unit.shapes.rows[c]; row++) {
		float sums[32] = {0}, *totals = unit.data[c][row].floats;
		for (int k = 0; k < unit.shapes.rows[b]; k++) {
			const double inputs[2] = {from_bf16_word(unit.data[a][row].words[2 * k]), from_bf16_word(unit.data[a][row].words[2 * k + 1])};
			EACH(32) sums[i] = flush(sums[i] + inputs[i % 2] * weights[k][i]);
		}
		EACH(unit.shapes.bytes[c] / 4) totals[i] = flush(flush(totals[i]) + flush(sums[2 * i] + sums[2 * i + 1]));
	}
}
