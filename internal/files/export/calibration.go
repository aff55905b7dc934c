package export

import "context"

// A Calibration chooses codes from activations.
type Calibration interface {
	// Take returns the codes of a tensor, or nil to have them chosen without data. Asking in running order holds the fewest.
	Take(ctx context.Context, tensor string) (*Codes, error)
	Close()
}

// A Text is sequences of ids to calibrate on. Each begins with the Opening, as a prompt does.
type Text struct {
	Opening []int
	Windows [][]int
	// Prose has the ids that running text is made of, in any language, and Words those of them that start a word. Both rise.
	Prose, Words []int
}

// preparingShare is about the part of its time that a Calibration takes before its first codes.
const preparingShare = 0.2

// Codes are a whole tensor's: a byte for each weight, and a scale and a zero point for each group.
type Codes struct {
	width, groups int
	codes, zeros  []uint8
	scales        []float32
}

// NewCodes returns zeros.
func NewCodes(height, width, group int) *Codes {
	groups := (width + group - 1) / group
	return &Codes{width, groups, make([]uint8, height*width), make([]uint8, height*groups), make([]float32, height*groups)}
}

// Row returns views of one row.
func (c *Codes) Row(row int) (codes []uint8, scales []float32, zeros []uint8) {
	return c.codes[row*c.width:][:c.width], c.scales[row*c.groups:][:c.groups], c.zeros[row*c.groups:][:c.groups]
}
