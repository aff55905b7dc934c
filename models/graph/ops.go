package graph

// An Op is one of the operation types of this package.
type Op interface{ op() }

// Embed looks each token up in a table with one row per index of Over.
type Embed struct {
	Weight string
	Over   *Axis
	// ByPosition picks row position+Offset in place of the row of the token's id.
	ByPosition bool
	Offset     int
}

// Linear is x·Wᵀ + b.
type Linear struct {
	Weight string
	// Copy is the second name of a tied weight. A checkpoint may hold either name or both.
	Copy string
	// Bias is empty for a layer without one.
	Bias string
	Rows Rows
	// Transposed marks a weight stored [in, out], as GPT-2's Conv1D does.
	Transposed bool
}

// NormSpec chooses a kind of normalisation.
type NormSpec struct {
	// Centered subtracts the mean first (LayerNorm); otherwise the norm is RMSNorm.
	Centered bool
	Eps      float64
	Biased   bool
	// Unweighted leaves out the learned scale.
	Unweighted bool
	// PerUnit normalises each head alone, with weights one head wide that all heads share.
	PerUnit bool
}

// Norm normalises its input. Weight and Bias are empty where NormSpec leaves them out.
type Norm struct {
	NormSpec
	Weight, Bias string
}

// Rope turns the first 2·len(Frequencies) features of each head by the token's position.
type Rope struct {
	// Frequencies are in radians per position.
	Frequencies []float32
	// Scale multiplies the turned features; 0 means 1.
	Scale float64
	// Interleaved pairs features 2i and 2i+1 in place of i and i+len(Frequencies).
	Interleaved bool
	// A sequence of more than LongAfter tokens uses LongFrequencies at all of its positions.
	LongFrequencies []float32
	LongAfter       int
}

// Attend is causal softmax attention over the inputs query, key and value. Query head h reads
// KV head h / (query heads / KV heads).
type Attend struct {
	// Scale multiplies the scores; 0 means 1/√(head size).
	Scale float64
	// SoftCap, unless 0, then turns a score s into SoftCap·tanh(s/SoftCap).
	SoftCap float64
	// Slopes, one per query head, then add slope·(key position − query position): ALiBi.
	Slopes []float32
	// CoarseSlopes adds Scale·slope·(key position) instead, with the slope, the position and their
	// product each rounded to bfloat16, as Falcon was trained.
	CoarseSlopes bool
	// Window, unless 0, is the number of keys that a token sees, its own included.
	Window int
}

// Activation is an element-wise function.
type Activation int

// The activations.
const (
	SiLU      Activation = iota
	GELU                 // exact, by erf
	GELUTanh             // the tanh approximation
	QuickGELU            // x·sigmoid(1.702x)
	ReLU
	ReLUSquared
	Tanh
	Sigmoid
	Identity
)

// Act applies Fn to its first input and multiplies the result by the second, if there is one.
type Act struct{ Fn Activation }

// Add sums its inputs.
type Add struct{}

// Scale multiplies its input by a constant.
type Scale struct{ By float64 }

// Clamp limits its input to ±Limit.
type Clamp struct{ Limit float64 }

// Expert names the weights of one gated MLP: Down(Fn(Gate x) · Up x).
type Expert struct {
	Gate, Up, Down string
}

// Experts is a mixture of experts. Its inputs are the tokens and the router's logits. Each token
// goes to the TopK most probable experts, whose results are weighted by their probabilities.
type Experts struct {
	List  []Expert
	Inner *Axis
	Fn    Activation
	TopK  int
	// Renormalize makes the chosen probabilities sum to one.
	Renormalize bool
}

func (Embed) op()   {}
func (Linear) op()  {}
func (Norm) op()    {}
func (Rope) op()    {}
func (Attend) op()  {}
func (Act) op()     {}
func (Add) op()     {}
func (Scale) op()   {}
func (Clamp) op()   {}
func (Experts) op() {}
