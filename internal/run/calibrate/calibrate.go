// Package calibrate chooses a model's codes from its activations on a text, and on passages that the model writes. It takes
// all tokens through one instruction after another, so that it holds only the matrices of one product, and each layer
// sees the errors of the layers before it.
package calibrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/cpu"
	"github.com/cleave/cleave/internal/run/program"
)

// A Run is an export.Calibration.
type Run struct {
	device  *cpu.Device
	listing *code.Listing
	walk    *program.Walk
	algebra algebra
	// missing counts the rows that each tensor still lacks, and chosen has those that it has.
	missing map[string]int
	chosen  map[string]*export.Codes
	// routed has the tokens of each expert, as the latest Route says.
	routed [][]int
	// tokens counts through all of them.
	tokens []int
	corpus corpus
	// attended has the matrices of the last product before each attention.
	attended map[int]bool
}

// A Job is what a calibration works with.
type Job struct {
	Model *weights.Model
	Pool  *cpukernels.Pool
	Text  export.Text
	// FreeMemory decides whether the model can write passages of its own.
	FreeMemory int64
	// Progress is told what share of those is written.
	Progress func(share float64)
	Warn     func(message string)
}

// Start has the model write its passages, and prepares a pass over them and the text.
func Start(ctx context.Context, job Job) (*Run, error) {
	plan, err := autotp.Derive(job.Model.Graph, autotp.Options{Ranks: 1})
	if err != nil {
		return nil, err
	}
	listing, err := code.Lower(job.Model, plan, 0, code.Options{})
	if err != nil {
		return nil, err
	}
	passages, err := job.passages(ctx, plan)
	if err != nil {
		return nil, err
	}
	r := &Run{
		device: cpu.New(job.Pool), listing: listing, algebra: algebra{pool: job.Pool}, missing: map[string]int{},
		chosen: map[string]*export.Codes{}, corpus: newCorpus(job.Text.Windows, passages), attended: attended(listing),
	}
	if r.walk, err = program.StartWalk(job.Model, r.device, listing, r.corpus.sequences); err != nil {
		r.device.Close()
		return nil, err
	}
	for token := range r.corpus.weights {
		r.tokens = append(r.tokens, token)
	}
	for _, matrix := range r.listing.Matrices {
		for i := 0; i < len(matrix.Parts) && matrix.Role == weights.Layer; i++ {
			r.missing[matrix.Parts[i].Tensor] += matrix.Parts[i].RowCount()
		}
	}
	return r, nil
}

func attended(listing *code.Listing) map[int]bool {
	matrices := map[int]bool{}
	var latest code.Product
	for _, instruction := range listing.Body {
		if product, ok := instruction.(code.Product); ok {
			latest = product
		}
		for i := 0; i < len(latest.Parts) && instruction.Kind() == code.Attention; i++ {
			matrices[latest.Parts[i].Matrix] = true
		}
	}
	return matrices
}

// Close frees the activations.
func (r *Run) Close() {
	r.walk.Close()
	r.device.Close()
}

// Take runs on until a tensor has its codes, and hands them over. They are nil for one that is not of the bulk.
func (r *Run) Take(ctx context.Context, tensor string) (*export.Codes, error) {
	for r.missing[tensor] > 0 {
		if err := r.advance(ctx); err != nil {
			return nil, err
		}
	}
	defer delete(r.chosen, tensor)
	return r.chosen[tensor], nil
}

func (r *Run) advance(ctx context.Context) error {
	next := r.walk.Next()
	if route, ok := next.(code.Route); ok {
		r.route(route)
	}
	product, _ := next.(code.Product)
	var feedback *cpukernels.Feedback
	known := -1 // the run that it is for
	return r.walk.Advance(func(index int, w *cpukernels.Weights) (err error) {
		matrix := r.listing.Matrices[index]
		if err := context.Cause(ctx); err != nil || matrix.Role != weights.Layer {
			return err
		}
		if run := product.Parts[slices.IndexFunc(product.Parts, func(p code.Part) bool { return p.Matrix == index })].Run; run != known {
			if feedback, err = r.algebra.feedback(r.inputsOf(product, run), w.Group); err != nil {
				return fmt.Errorf("tensor %s: %w", matrix.Parts[0].Tensor, err)
			}
			known = run
		}
		w.Feedback = feedback
		return nil
	}, func(index int, packed backend.Matrix) {
		if matrix := r.listing.Matrices[index]; matrix.Role == weights.Layer {
			r.keep(matrix, cpu.Packed(packed))
		}
	})
}

func (r *Run) route(route code.Route) {
	router, logits := r.walk.Router(route), r.walk.OnHost(route.Logits)
	r.routed = make([][]int, logits.Width)
	for token := range logits.Count {
		experts, _ := router.Choose(logits.Row(token))
		for _, expert := range experts {
			r.routed[expert] = append(r.routed[expert], token)
		}
	}
}

// inputsOf returns the rows that one run of a product multiplies.
func (r *Run) inputsOf(product code.Product, run int) sample {
	s, tokens, first := sample{x: r.walk.OnHost(product.X), narrow: r.corpus.narrow}, r.tokens, 0
	if r.walk.Picks(product.Y) > 0 {
		tokens = r.routed[run]
		for _, earlier := range r.routed[:run] {
			first += len(earlier)
		}
	}
	attended := r.attended[product.Parts[0].Matrix]
	for i, token := range tokens {
		row := token
		if r.walk.Picks(product.X) > 0 {
			row = first + i
		}
		s.rows = append(s.rows, weightedRow{row, r.corpus.weight(token, attended), r.corpus.opens[token]})
	}
	if attended {
		s.stressSinks()
	}
	return s
}

// keep reads a matrix's codes back, each into its place in its tensor.
func (r *Run) keep(matrix code.Matrix, packed *cpukernels.Matrix) {
	type place struct {
		codes *export.Codes
		row   int
	}
	var places []place
	for _, slice := range matrix.Parts {
		if r.chosen[slice.Tensor] == nil {
			r.chosen[slice.Tensor] = export.NewCodes(slice.Height, slice.Width, matrix.Layout.Group)
		}
		for _, row := range quant.RowList(slice) {
			places = append(places, place{r.chosen[slice.Tensor], row})
		}
		r.missing[slice.Tensor] -= slice.RowCount()
	}
	r.algebra.pool.Each(len(places), func(i, _ int) {
		codes, scales, zeros := places[i].codes.Row(places[i].row)
		packed.Codes(i, codes, scales, zeros)
	})
}
