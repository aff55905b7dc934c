package gguf

import "math"

// An Origin says where a tensor of a checkpoint lies in a file, and what the converter did to it.
type Origin struct {
	// Names has the modules that share its rows, in order.
	Names []string
	// TransposedFirst marks a first module that is a stack of matrices, each of which was transposed.
	TransposedFirst bool
	// Rows and Columns, if set, say where each one went.
	Rows, Columns Order
	// Undo, if set, gives back a number of a vector.
	Undo func(float32) float32
}

// Origins are by module.
type Origins map[string]Origin

// An Order gives the place in the file of each place in the checkpoint.
type Order func(int) int

// Interleaved is for runs of a·b units, from place `first` on, in which unit i·b+j went to j·a+i.
func Interleaved(first, a, b, unit int) Order {
	if a <= 1 || b <= 1 || unit < 1 || a*b > maxSize {
		return nil
	}
	return func(place int) int {
		if place < first {
			return place
		}
		index := (place - first) / unit % (a * b)
		return place + (index%b*a+index/b-index)*unit
	}
}

// Regrouped is for some blocks that each have parts of these widths, where all first parts went before all second ones.
func Regrouped(blocks int, widths ...int) Order {
	all := 0
	for _, width := range widths {
		all += width
	}
	return func(place int) int {
		block, within, before := place/max(all, 1), place%max(all, 1), 0
		for _, width := range widths {
			if within < width {
				return before*blocks + block*width + within
			}
			within, before = within-width, before+width
		}
		return place
	}
}

// LogOfNegated undoes the converter's change to A_log.
func LogOfNegated(x float32) float32 {
	return float32(math.Log(max(-float64(x), math.SmallestNonzeroFloat32)))
}

// A fusion is a module into which an option of the converter joins another one.
type fusion struct {
	into string
	// fromEnd counts the parts of the same height from this one to the last, and is 0 for the first.
	fromEnd int
}

var fusions = map[string]fusion{
	"attn_q": {"attn_qkv", 0}, "attn_k": {"attn_qkv", 2}, "attn_v": {"attn_qkv", 1},
	"ffn_gate_exps": {"ffn_gate_up_exps", 0}, "ffn_up_exps": {"ffn_gate_up_exps", 1},
	"attn_qkv": {"attn_qkv_gate", 0}, "attn_gate": {"attn_qkv_gate", 1},
	"ssm_beta": {"ssm_beta_alpha", 0}, "ssm_alpha": {"ssm_beta_alpha", 1},
}
