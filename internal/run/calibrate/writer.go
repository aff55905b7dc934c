package calibrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/cpu"
	"github.com/cleave/cleave/internal/run/program"
	"github.com/cleave/cleave/models/graph"
)

// A writer has a model continue random tokens. What the inputs of a layer have in common in such passages holds in any
// text, whereas most of what they have in common in one text is gone in a text of another kind.
type writer struct {
	Job
	plan    *autotp.Plan
	listing *code.Listing
	// length is that of each passage, and batch the number that are written at once.
	length, batch int
}

// passages returns what the model writes in int4 without data, or none if that does not fit in memory or is not made to write.
func (j Job) passages(ctx context.Context, plan *autotp.Plan) ([][]int, error) {
	// Such a batch multiplies at nearly the speed of a prompt.
	const count, length, batch = 96, 128, 48
	if j.Model.Pooled || j.Model.Graph.Gives != graph.GivesLogits {
		return nil, nil
	}
	j.Model = j.Model.At(weights.Precision{DType: "int4"})
	listing, err := code.Lower(j.Model, plan, 0, code.Options{})
	if err != nil {
		return nil, err
	}
	w := writer{Job: j, plan: plan, listing: listing, length: min(length, cmp.Or(j.Model.Graph.Context, length)), batch: batch}
	for w.bytes() > j.FreeMemory && w.batch > batch/8 {
		w.batch /= 2
	}
	if w.bytes() > j.FreeMemory {
		j.Warn(fmt.Sprintf("calibrating on the text alone, which loses more: with %d MiB of free memory the model would add passages of its own", w.bytes()>>20+1))
		return nil, nil
	}
	return w.write(ctx, count)
}

// bytes is the memory that writing takes, and a quarter to spare.
func (w writer) bytes() int64 {
	return (w.listing.WeightBytes() + int64(w.batch)*w.listing.CacheBytes(w.length) + w.listing.ActivationBytes(w.limits())) / 4 * 5
}

func (w writer) limits() code.Limits { return code.Limits{Tokens: w.batch, Logits: w.batch} }

// write returns the same passages whatever the batch and the threads.
func (w writer) write(ctx context.Context, count int) ([][]int, error) {
	p, err := w.load()
	if err != nil {
		return nil, err
	}
	defer p.Comm.Close()
	defer p.Device.Close()
	defer p.Close()
	var passages [][]int
	for first := 0; first < count; first += w.batch {
		batch := make([]passage, min(w.batch, count-first))
		for i := range batch {
			batch[i] = w.begin(first + i)
		}
		for position := range w.length - 1 {
			logits, err := p.Run(w.step(batch, position), new(backend.Work))
			if err = cmp.Or(context.Cause(ctx), err); err == nil && position >= len(w.Text.Opening) {
				err = w.draw(batch, logits)
			}
			if err != nil {
				return nil, err
			}
			w.Progress(float64(first*w.length+len(batch)*position) / float64(count*w.length))
		}
		for _, done := range batch {
			passages = append(passages, done.ids[:w.length])
		}
	}
	return passages, nil
}

func (w writer) load() (_ *program.Program, err error) {
	segment, err := ccl.NewSegment(1)
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	comm, err := ccl.JoinSegment(segment, 0, 1, 0)
	if err != nil {
		return nil, err
	}
	device := cpu.New(w.Pool)
	defer func() {
		if err != nil {
			device.Close()
			comm.Close()
		}
	}()
	for _, group := range w.listing.Groups {
		if err := device.ReserveCache(w.batch*w.pagesEach(group), group.PageBytes); err != nil {
			return nil, err
		}
	}
	return program.Load(program.Rank{Model: w.Model, Plan: w.plan, Device: device, Pool: w.Pool, Comm: comm, Limits: w.limits()}, w.listing, nil)
}

func (w writer) pagesEach(group code.CacheGroup) int {
	if group.State.Keeps == graph.KeepsSummary {
		return 1
	}
	return ceilDiv(w.length, backend.PageTokens)
}

// step has one token of each passage. A summary stays in one page all along.
func (w writer) step(batch []passage, position int) *backend.Step {
	step, pages := &backend.Step{Pages: make([][]int32, len(w.listing.Groups))}, position/backend.PageTokens+1
	for i, p := range batch {
		step.Tokens, step.Wanted = append(step.Tokens, int32(p.ids[position])), append(step.Wanted, int32(i))
		step.Runs = append(step.Runs, backend.Run{Position: int32(position), Count: 1, Length: int32(position + 1), Prompt: 1, Pages: int32(i * pages)})
		for index, group := range w.listing.Groups {
			for page, each := 0, w.pagesEach(group); page < pages; page++ {
				step.Pages[index] = append(step.Pages[index], int32(i*each+page%each))
			}
		}
	}
	return step
}

// draw gives each passage its next token.
func (w writer) draw(batch []passage, logits cpukernels.Rows) error {
	for _, summary := range w.Pool.Summarize(nil, logits) {
		if summary.LogSum-summary.LogSum != 0 {
			return errors.New("calibration: the model's logits are not finite")
		}
	}
	chooser := w.Pool.NewChooser()
	for i := range batch {
		w.extend(&batch[i], logits.Row(i), chooser)
	}
	return nil
}
