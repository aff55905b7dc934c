// Package code lowers one rank's part of a plan to a list of instructions. The list is plain data,
// which can be printed and tested without a device.
package code

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cleave/cleave/autotp"
)

// A Listing is what one rank holds and what it runs. Instructions name what it holds by index.
type Listing struct {
	Buffers  []Buffer
	Matrices []Matrix
	// Detours have two matrices each, whose indices follow those of Matrices.
	Detours []Detour
	Vectors []autotp.Slice
	Rotors  []Rotor
	Groups  []CacheGroup

	// Body runs for every token of a step. Tail, all that follows the last operation that needs a
	// token's neighbours or position, runs only for the tokens whose logits are wanted.
	Body, Tail []Instruction
	// Idle has, for each of them in turn, the indices of some Buffers whose contents neither it nor a later one reads.
	Idle [][]int
	// Carried is what the tail takes over from the body.
	Carried []Value
	Logits  Value

	// The host copies rows from one step's Handed, as Handing says, to a guesser's Given before its step.
	Handing       Handing
	Handed, Given Value
}

// An Instruction is one of the types of this package.
type Instruction interface {
	fmt.Stringer
	Kind() Kind
}

// A Kind is a class of instructions in a profile.
type Kind int

// The kinds.
const (
	Products Kind = iota
	Attention
	Recurrence
	Activations
	Norms
	Collectives
	Other
	// Kinds is their number.
	Kinds
)

// KindNames are indexed by Kind.
var KindNames = [Kinds]string{"products", "attention", "recurrence", "activations", "norms", "collectives", "other"}

// A Vector is one more than an index of Listing.Vectors, so that the zero value is none.
type Vector int

// String has an instruction on each line.
func (l *Listing) String() string {
	var text strings.Builder
	list := func(title string, instructions []Instruction) {
		fmt.Fprintln(&text, title)
		for _, instruction := range instructions {
			fmt.Fprintln(&text, " ", instruction)
		}
	}
	list("For every token:", l.Body)
	list("For the tokens whose logits are wanted:", l.Tail)
	return text.String()
}

// call prints an instruction as y = name(operands), without the operands that are empty.
func call(y Value, name string, operands ...any) string {
	var words []string
	for _, operand := range operands {
		words = append(words, fmt.Sprint(operand))
	}
	return fmt.Sprintf("%v = %s(%s)", y, name, strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), ", "))
}

// when is an operand of call that may be left out.
func when(present bool, format string, args ...any) string {
	if !present {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// WeightBytes is an upper bound on the memory of the matrices and vectors: bf16 usually takes a quarter less.
func (l *Listing) WeightBytes() (total int64) {
	for _, m := range l.Matrices {
		total += m.Layout.Bytes()
	}
	for _, vector := range l.vectorsAndBiases() {
		total += 4 * int64(vector.RowCount())
	}
	return total
}

// ReadBytes is the same for the matrices that one token is multiplied with. Of the experts, it counts the average.
func (l *Listing) ReadBytes() (total int64) {
	var route Route
	for _, instruction := range slices.Concat(l.Body, l.Tail) {
		switch i := instruction.(type) {
		case Route:
			route = i
		case Product:
			var bytes int64
			for _, part := range i.Parts {
				bytes += l.Matrices[part.Matrix].Layout.Bytes()
			}
			if picks := l.Buffers[i.Y.Buffer-1].Picks; picks > 0 {
				bytes = bytes * int64(picks) / int64(route.Logits.Width)
			}
			total += bytes
		}
	}
	return total
}

func (l *Listing) vectorsAndBiases() []autotp.Slice {
	all := slices.Clone(l.Vectors)
	for _, m := range l.Matrices {
		all = append(all, m.BiasSlices()...)
	}
	return all
}
